"""`mmship train`: train a detector on annotated images and write `best.pth`."""

__lazy_modules__ = [
    "mmdet.registry",
    "mmengine.config",
    "mmengine.dist",
    "mmengine.registry",
    "mmship.apis.best_weights",
    "mmship.config_tools.builder",
    "mmship.config_tools.schedule",
    "mmship.config_tools.traversal",
    "mmship.engine.checkpoint",
    "mmship.engine.device",
    "mmship.engine.pretrained",
    "mmship.engine.runner",
]

import os
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any

from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.dist import broadcast_object_list, init_dist, is_distributed, is_main_process
from mmengine.registry import DefaultScope

from mmship.annotations.loader import ConcatReader
from mmship.apis.best_weights import evaluate_best_weights, write_initial_best_weights
from mmship.apis.config import write_held_out_list
from mmship.apis.evaluate import EVALUATION_FILES, Evaluation
from mmship.config_tools.builder import build_config, read_config, save_config
from mmship.config_tools.schedule import set_epochs, set_learning_rate
from mmship.config_tools.traversal import remove_pretrained_init
from mmship.engine.checkpoint import read_checkpoint
from mmship.engine.device import choose_device, set_runner_device
from mmship.engine.pretrained import (
    load_initial_weights,
    prefetch_initial_weights,
    read_initial_classes,
    set_initial_weights,
)
from mmship.engine.runner import run_training
from mmship.inference.bundled_weights import resolve_weights_path
from mmship.structures.bbox import Size
from mmship.utils.constants import DEFAULT_MODEL, MAX_EPOCHS
from mmship.utils.errors import InputError
from mmship.utils.fileio import PathLike, as_paths, get_natural_sort_key
from mmship.utils.logging import logger
from mmship.utils.output_directory import (
    create_output_directory,
    find_resume_directory,
    lock_output_directories,
)
from mmship.utils.validation import check_range

_CHECKPOINT_PATTERN = "epoch_*.pth"
HELD_OUT_FILE = "held-out.txt"
OUTPUT_FILES = (
    "config.py",
    "best.pth",
    _CHECKPOINT_PATTERN,
    "last_checkpoint",
    "history.json",
    "curves.png",
    HELD_OUT_FILE,
)


@lock_output_directories
def train(
    data: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    *,
    model: PathLike | None = None,
    weights: PathLike | None = None,
    backbone: PathLike | None = None,
    val_data: PathLike | None = None,
    train_split: str | None = None,
    labels: str | None = None,
    single_class: bool | None = None,
    epochs: int | None = None,
    size: Size | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Path:
    """Train on one or more datasets; return the directory with `best.pth` and `metrics.json`.

    Under torchrun, every rank calls this with the same arguments.

    Args:
        model: A model name, or a config file to adapt to the data.
        weights: A checkpoint or a Darknet file to start from, or "bundled". A checkpoint of the
            same model is validated first, and stays `best.pth` unless an epoch beats it.
        backbone: A local copy of the model's pretrained backbone, or "none" for random weights.
        val_data: The only validation dataset. No images are then held out of `data`.
        train_split: The split to train on, such as "trainval". The default is "train".
        labels: The annotation format, if a directory contains several: "voc", "coco" or "yolo".
        single_class: Map all classes to `ship`.
        size: A fixed input (width, height), which disables multi-scale training.
        lr: The peak learning rate. The default is the model's.
        resume: Resume the run in `out`, or the newest one. Only `epochs` and `lr` may change.
    """
    roots = as_paths(data)
    weights = weights and resolve_weights_path(weights)
    options = {
        "data": os.pathsep.join(str(root.resolve()) for root in roots),
        "model": model and str(model),
        "weights": weights and str(Path(weights).resolve()),
        "backbone": backbone and str(backbone),
        "val_data": val_data and str(Path(val_data).resolve()),
        "train_split": train_split,
        "labels": labels,
        "single_class": single_class,
        "size": size and tuple(size),
        "batch_size": batch_size,
        "seed": seed,
    }
    if resume:
        out = find_resume_directory(out, "train", "config.py")
        config, checkpoint = _load_resume_state(out, options)
        stored_options = config.trained_with
        reader = ConcatReader(
            roots,
            bool(stored_options.get("single_class")),
            stored_options.get("labels"),
            stored_options.get("val_data"),
        )
        annotations = reader.read(stored_options.get("train_split", "train"))
        if lr is not None:
            set_learning_rate(config, lr)
        if epochs is not None:
            completed_epochs = int(checkpoint.stem.removeprefix("epoch_")) if checkpoint else 1
            check_range("epochs", epochs, completed_epochs, MAX_EPOCHS)
            set_epochs(config, epochs, len(annotations))
    else:
        reader = ConcatReader(roots, bool(single_class), labels, val_data)
        model, train_split, seed = model or DEFAULT_MODEL, train_split or "train", seed or 0
        config = build_config(
            reader,
            model,
            backbone=backbone,
            train_split=train_split,
            epochs=epochs,
            size=size,
            batch_size=batch_size,
            lr=lr,
            seed=seed,
            initial_classes=read_initial_classes(Path(weights)) if weights else (),
        )
        checkpoint = None
        if weights and not backbone:
            remove_pretrained_init(config.model)  # `weights` includes the backbone.
        config.trained_with = options | {
            "model": str(model),
            "train_split": train_split,
            "seed": seed,
        }
        if weights:
            set_initial_weights(config, Path(weights).resolve())
    detector = None if checkpoint else _build_initial_model(config, model)

    set_runner_device(choose_device(device))
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not is_distributed():
        init_dist("pytorch", **config.get("env_cfg", {}).get("dist_cfg", {}))
    broadcast_values = [Path()]
    if is_main_process():
        input_paths = [Path(path) for path in (model, weights) if path]
        output_files = () if resume else (*OUTPUT_FILES, *EVALUATION_FILES)
        broadcast_values[0] = create_output_directory(
            out, "train", output_files, overwrite=overwrite, inputs=input_paths, clear=True
        )
        save_config(config, broadcast_values[0] / "config.py")
        write_held_out_list(reader, broadcast_values[0] / HELD_OUT_FILE)
        if detector is not None:
            write_initial_best_weights(
                broadcast_values[0], config, detector, reader.read("val"), device
            )
    del detector
    broadcast_object_list(broadcast_values)
    (run_directory,) = broadcast_values

    run_training(config, run_directory, checkpoint)
    if is_main_process():
        scores = evaluate_best_weights(run_directory, reader.read("val"), device)
        Evaluation("val", scores, run_directory).save()
        if read_checkpoint(run_directory / "best.pth").scores["epoch"] == 0:
            logger.warning(
                "No epoch beat the initial weights on val, so best.pth contains those; "
                "try a lower --lr, more --epochs or more data"
            )
    return run_directory


def _build_initial_model(config: Config, model: PathLike | None) -> Any:
    """Build the model and load its initial weights, before any output is created or deleted."""
    try:
        with DefaultScope.overwrite_default_scope(config.get("default_scope", "mmdet")):
            detector = MODELS.build(deepcopy(config.model))
    except Exception as error:  # MMDetection's modules raise many exception types.
        raise InputError(f"{model}: cannot build the model: {error}") from error
    prefetch_initial_weights(config, detector)
    if weights := config.trained_with.get("weights"):
        load_initial_weights(detector, Path(weights))
    return detector


def _load_resume_state(run_directory: Path, options: dict[str, Any]) -> tuple[Config, Path | None]:
    config = read_config(run_directory / "config.py")
    if "trained_with" not in config:
        raise InputError(f"{run_directory / 'config.py'}: not written by mmship train")
    for option, stored_value in ({"train_split": "train"} | config.trained_with).items():
        if options[option] not in (None, stored_value):
            raise InputError(
                f"{run_directory}: was started with {option} {stored_value}, "
                f"not {options[option]}; a resumed run keeps its settings"
            )
    checkpoint = max(
        run_directory.glob(_CHECKPOINT_PATTERN), key=get_natural_sort_key, default=None
    )
    if checkpoint:
        read_checkpoint(checkpoint)
    return config, checkpoint
