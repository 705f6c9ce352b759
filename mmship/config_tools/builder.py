"""Adapts a named model or a user's config to a dataset."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmship.annotations.anchor_kmeans import (
    ANCHOR_INPUT_SIZE,
    cluster_anchors,
    get_scaled_box_sizes,
)
from mmship.annotations.loader import ConcatReader
from mmship.annotations.sample import ImageAnnotation, check_images, get_class_key, get_class_names
from mmship.compat.packages import CONFIG_DIRECTORY
from mmship.config_tools.schedule import set_epochs, set_learning_rate
from mmship.config_tools.traversal import (
    fit_input_size,
    get_innermost_dataset,
    get_type_name,
    iter_nested_dicts,
    remove_pretrained_init,
    replace_setting,
    set_input_size,
)
from mmship.structures.bbox import Size
from mmship.utils.constants import MODEL_NAMES, NO_PRETRAINED_BACKBONE
from mmship.utils.errors import InputError
from mmship.utils.fileio import PathLike, write_text
from mmship.utils.logging import logger
from mmship.utils.validation import check_training_options

REQUIRED_HOOK_NAMES = (
    "SyncBuffersHook",
    "DivergenceHook",
    "BestWeightsHook",
    "CurvesHook",
    "KeepMemoryHook",
)
_PHASES = ("train", "val", "test")
_REQUIRED_KEYS = ("model", "train_dataloader", "val_dataloader", "train_cfg", "optim_wrapper")


def find_config(model: PathLike) -> Path:
    path = CONFIG_DIRECTORY / "seaships" / f"{model}.py" if model in MODEL_NAMES else Path(model)
    if not path.is_file():
        raise InputError(f"{model}: neither a config file nor one of {', '.join(MODEL_NAMES)}")
    return path


def read_config(model: PathLike) -> Config:
    """Load the config of a model name or a file. This executes the file as Python."""
    path = find_config(model)
    try:
        config = Config.fromfile(str(path))
    except Exception as error:  # Executing the file can raise any exception.
        raise InputError(f"{path}: not a usable config: {error}") from error
    if missing_keys := [key for key in _REQUIRED_KEYS if not config.get(key)]:
        raise InputError(f"{path}: the config has no {missing_keys[0]}")
    # A pure-Python config has classes as types. This converts them to dotted names.
    config = Config(config.to_dict(), filename=str(path))
    for node in iter_nested_dicts(config.model):
        if str(node.get("type")).startswith("mmcv.ops."):  # These are looked up by bare name.
            node["type"] = get_type_name(node)
    return config


def save_config(config: Config, path: Path) -> None:
    # MMEngine substitutes {{ templates }} even inside strings, such as a class name.
    write_text(path, config.pretty_text.replace("{{", r"{\x7b"))


def adapt_config_to_dataset(
    config: Config,
    reader: ConcatReader,
    annotations: Sequence[ImageAnnotation],
    classes: Sequence[str],
    train_split: str,
    size: Size | None,
    seed: int,
) -> None:
    """Set the classes, anchors, datasets and metric from `reader` and its train `annotations`."""
    replace_setting(config.model, "num_classes", len(classes))
    for head in iter_nested_dicts(config.model):
        if get_type_name(head) == "YOLOv2Head":
            _fit_anchors(head, get_scaled_box_sizes(annotations, size or ANCHOR_INPUT_SIZE), seed)

    test_loader = config.get("test_dataloader") or config.val_dataloader
    loaders = {"train": config.train_dataloader, "val": config.val_dataloader, "test": test_loader}
    data_root, *more_roots = (str(root_reader.root.resolve()) for root_reader in reader.readers)
    dataset_options = {
        "data_root": data_root,
        "more_roots": more_roots,
        "single_class": reader.single_class,
    }
    if reader.val_data:
        dataset_options["val_data"] = str(reader.val_data)
    if (
        len(formats := {root_reader.FORMAT for root_reader in reader.readers + reader.val_readers})
        == 1
        or reader.labels
    ):
        dataset_options["labels"] = reader.labels or formats.pop()  # Skips format detection.
    for phase, loader in loaders.items():
        split = {"train": train_split, "val": "val", "test": reader.test_split}[phase]
        config[f"{phase}_dataloader"] = _build_dataloader_config(
            loader, phase, {**dataset_options, "split": split}, classes
        )
    config.val_evaluator = {"type": "ShipMetric"}
    config.test_evaluator = {"type": "ShipMetric"}
    config.val_cfg = config.get("val_cfg") or {"type": "ValLoop"}
    config.test_cfg = config.get("test_cfg") or {"type": "TestLoop"}
    config.randomness = {**config.get("randomness", {}), "seed": seed}
    _add_imports_and_hooks(config)


def _fit_size_to_images(config: Config, annotations: Sequence[ImageAnnotation]) -> None:
    image_sizes = sorted((annotation.size for annotation in annotations), key=math.prod)
    # The upper quartile, because downscaling loses small objects.
    image_size = image_sizes[len(image_sizes) * 3 // 4]
    loaders = [config[f"{phase}_dataloader"] for phase in _PHASES]
    if size := fit_input_size(loaders, tuple(config.get("frame_size", ())), image_size):
        logger.info("Input size %dx%d, for images of %dx%d", *size, *image_size)


def _set_fixed_size(config: Config, model: PathLike, size: Size) -> None:
    for phase in _PHASES:
        if not set_input_size(config[f"{phase}_dataloader"], size):
            raise InputError(f"{model}: --size finds no known resize in the {phase} pipeline")
    set_input_size(config.custom_hooks, size)  # PipelineSwitchHook has a pipeline.
    preprocessor = config.model.get("data_preprocessor", {})
    batch_augments = preprocessor.get("batch_augments") or []
    remaining = [step for step in batch_augments if get_type_name(step) != "BatchSyncRandomResize"]
    if len(remaining) < len(batch_augments):
        preprocessor["batch_augments"] = remaining or None


def _fit_anchors(head: dict[str, Any], box_sizes: Any, seed: int) -> None:
    counts = [len(level) for level in head["anchors"]] if "anchors" in head else [2, 3]
    sizes = iter(cluster_anchors(box_sizes, sum(counts), seed).sizes)
    head["anchors"] = [list(islice(sizes, count)) for count in counts]


def _build_dataloader_config(
    loader: dict[str, Any], phase: str, dataset_options: dict[str, Any], classes: Sequence[str]
) -> dict[str, Any]:
    original_dataset = get_innermost_dataset(loader["dataset"])
    pipeline = original_dataset["pipeline"]
    dataset: dict[str, Any] = {
        "type": "ShipDataset",
        **dataset_options,
        "metainfo": {"classes": classes},
    }
    if phase == "train":
        # MMDetection's COCO configs would drop the background images.
        filter_cfg = original_dataset.get("filter_cfg")
        filter_cfg = filter_cfg and {**filter_cfg, "filter_empty_gt": False}
        dataset |= {"pipeline": pipeline, "filter_cfg": filter_cfg}
        dataset = _wrap_dataset(loader["dataset"], dataset)
    else:
        # The metric needs ground truth in original image coordinates, so load it after any resize.
        *transforms, pack_inputs = (
            step for step in pipeline if get_type_name(step) != "LoadAnnotations"
        )
        load_annotations = {"type": "LoadAnnotations", "with_bbox": True}
        dataset |= {"pipeline": [*transforms, load_annotations, pack_inputs], "test_mode": True}
    # With few cores, dataloader workers only take CPU time from the model.
    worker_count = min(loader.get("num_workers", 0), (os.cpu_count() or 1) // 4)
    return {
        **loader,
        "dataset": dataset,
        "num_workers": worker_count,
        "persistent_workers": worker_count > 0,
    }


def _wrap_dataset(original: dict[str, Any], dataset: dict[str, Any]) -> dict[str, Any]:
    """Wrap `dataset` in the sampling and mixing wrappers of `original`."""
    if get_type_name(original) in ("MultiImageMixDataset", "WeightedDataset"):
        return {**original, "dataset": _wrap_dataset(original["dataset"], dataset)}
    return dataset


def _add_imports_and_hooks(config: Config) -> None:
    config.default_scope = config.get("default_scope") or "mmdet"
    imports = config.get("custom_imports", {}).get("imports", [])
    imports = [imports] if isinstance(imports, str) else imports
    config.custom_imports = {"imports": list(dict.fromkeys(["mmship", *imports]))}

    hooks = config.get("custom_hooks") or []
    hook_names = set(map(get_type_name, hooks))
    config.custom_hooks = [
        *hooks,
        *({"type": name} for name in REQUIRED_HOOK_NAMES if name not in hook_names),
    ]
    checkpoint_hook = {"type": "CheckpointHook", "interval": 1, "max_keep_ckpts": 2}
    config.default_hooks = {**config.get("default_hooks", {}), "checkpoint": checkpoint_hook}


def set_backbone(config: Config, backbone: PathLike) -> None:
    """Initialize the backbone from a local file, or for "none" randomly with no frozen stage."""
    backbone_config = config.model.backbone
    remove_pretrained_init(backbone_config)
    if backbone == NO_PRETRAINED_BACKBONE:
        replace_setting(backbone_config, "frozen_stages", -1)
        replace_setting(backbone_config, "norm_eval", False)
        replace_setting(backbone_config, "requires_grad", True)
        replace_setting(config.optim_wrapper.get("paramwise_cfg"), "backbone", {})
    else:
        backbone_config.init_cfg = {"type": "ModelHub", "checkpoint": str(Path(backbone).resolve())}


def drop_helper_variables(config: Config) -> None:
    """Remove top-level variables that were copied into other settings and have no effect."""
    for key in list(config):
        if key.endswith(("_pipeline", "_size", "_epochs")) and key != "tta_pipeline":
            config.pop(key)
    for key in ("data_root", "dataset_type", "norm_cfg", "width", "anchors"):
        config.pop(key, None)


def build_config(
    reader: ConcatReader,
    model: PathLike,
    *,
    backbone: PathLike | None,
    train_split: str,
    epochs: int | None,
    size: Size | None,
    batch_size: int | None,
    lr: float | None,
    seed: int,
    initial_classes: Sequence[str] = (),
) -> Config:
    """Validate the options and all train and val files, then adapt `model` to the dataset.

    Args:
        initial_classes: Those of the initial weights. If the dataset has the same classes, their
            order is kept, because it is the order of the classifier's outputs.
    """
    check_training_options(epochs, size, batch_size, seed)
    size = size and (size[0], size[1])
    if reader.val_data and not train_split.startswith("train"):  # It would be read from val_data.
        raise InputError(f"--train-split {train_split}: with --val-data it must start with 'train'")
    train_annotations, val_annotations = reader.read(train_split), reader.read("val")
    classes = get_class_names(train_annotations)
    class_keys = list(map(get_class_key, initial_classes))
    if sorted(class_keys) == list(map(get_class_key, classes)):
        classes = tuple(sorted(classes, key=lambda name: class_keys.index(get_class_key(name))))
    summaries = [
        _describe_split(split, annotations, classes)
        for split, annotations in ((train_split, train_annotations), ("val", val_annotations))
    ]
    check_images([*train_annotations, *val_annotations])

    config = read_config(model)
    if "max_epochs" not in config.train_cfg:
        raise InputError(f"{model}: train_cfg is iteration-based; set train_cfg.max_epochs")
    if batch_size:
        config.train_dataloader.batch_size = batch_size
    if lr is not None:
        set_learning_rate(config, lr)
    if backbone:
        if "backbone" not in config.model:
            raise InputError(f"{model}: --backbone needs model.backbone; use --weights")
        set_backbone(config, backbone)
    adapt_config_to_dataset(config, reader, train_annotations, classes, train_split, size, seed)
    if size:
        _set_fixed_size(config, model, size)
    else:
        _fit_size_to_images(config, train_annotations)
    config.pop("base_schedule", None)  # `model` may be the edited config of another run.
    set_epochs(config, epochs or config.train_cfg.max_epochs, len(train_annotations))
    drop_helper_variables(config)

    for val_reader in reader.val_readers:
        if val_reader.holds_out_val:
            logger.info("%s has no val split, so 20%% of its images are held out", val_reader.root)
    for summary in summaries:
        logger.info("%s", summary)
    train_paths = {annotation.image_path for annotation in train_annotations}
    if overlap_count := sum(item.image_path in train_paths for item in val_annotations):
        logger.warning(
            "%d of %d val images are also in %s, which inflates the val scores",
            overlap_count,
            len(val_annotations),
            train_split,
        )
    return config


def _describe_split(
    split: str, annotations: Sequence[ImageAnnotation], classes: Sequence[str]
) -> str:
    """Return the image count and the box count per class. An unknown class raises `InputError`."""
    ground_truths = [item.get_ground_truth(classes, split != "val") for item in annotations]
    box_counts = Counter(label for gt in ground_truths for label in gt.labels[~gt.difficult])
    counts = ", ".join(f"{name} {box_counts[label]:,}" for label, name in enumerate(classes))
    text = f"{split}: {len(annotations):,} images"
    if background_count := sum(not len(gt.boxes) for gt in ground_truths):
        text += f" ({background_count:,} without boxes)"
    text += f"; boxes: {counts}"
    if ignored_count := sum(gt.difficult.sum() for gt in ground_truths):
        text += f"; {ignored_count:,} ignored"
    return text
