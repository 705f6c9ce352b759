"""Recursive queries and edits for any MMDetection config."""

from collections.abc import Iterator
from typing import Any

from mmship.inference.preprocess import Preprocessor
from mmship.structures.bbox import Size

_RESIZE_TYPES = ("Resize", "RandomResize", "RandomChoiceResize", "FixShapeResize", "FixScaleResize")


def iter_nested_dicts(config: Any) -> Iterator[dict[str, Any]]:
    """Yield every dict within `config`, in pre-order."""
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    if isinstance(config, list | tuple):
        for value in config:
            yield from iter_nested_dicts(value)


def get_type_name(node: dict[str, Any]) -> str:
    """Return the `type` of `node` without its scope prefix."""
    return str(node.get("type", "")).rpartition(".")[2]


def replace_setting(config: Any, key: str, value: Any) -> None:
    for node in iter_nested_dicts(config):
        if key in node:
            node[key] = value


def get_innermost_dataset(dataset: dict[str, Any]) -> dict[str, Any]:
    """Unwrap `RepeatDataset` and similar wrappers; of a `ConcatDataset`, use the first dataset."""
    inner = dataset.get("dataset") or next(iter(dataset.get("datasets", [])), None)
    return get_innermost_dataset(inner) if inner else dataset


def set_input_size(pipelines: Any, size: Size) -> bool:
    """Set the output of every geometric transform to `size`; return whether there was any."""
    is_set = False
    for transform in iter_nested_dicts(pipelines):
        type_name = get_type_name(transform)
        if type_name in _RESIZE_TYPES:
            keep_ratio = transform.get("keep_ratio", False)
            transform.clear()
            transform.update(type="Resize", scale=size, keep_ratio=keep_ratio)
        elif type_name in ("DarknetJitter", "ZoomMosaic", "ZoomOutMosaic"):
            transform["scale"] = size
        elif type_name == "FitInput":
            transform.update(scale=size, max_zoom=None)
        elif type_name == "Pad" and transform.get("size"):
            transform["size"] = size
        elif type_name == "RandomCrop" and transform.get("crop_type", "absolute") == "absolute":
            transform["crop_size"] = size
        else:
            continue
        is_set = True
    return is_set


def fit_input_size(pipelines: Any, default_size: Size, image_size: Size) -> Size | None:
    """Replace `default_size` with the input size for `image_size`, and return that.

    If a config has changed the size of `ZoomMosaic` or `FitInput`, or lacks one, return None.
    """
    transforms = [
        node
        for node in iter_nested_dicts(pipelines)
        if get_type_name(node) == "ZoomMosaic"
        or (get_type_name(node) == "FitInput" and node.get("max_zoom"))
    ]
    scales = {tuple(transform["scale"]) for transform in transforms}
    if scales != {default_size} or len(set(map(get_type_name, transforms))) < 2:
        return None
    _, size = Preprocessor(default_size, max_zoom=1).compute_sizes(image_size)
    for transform in transforms:
        transform["scale"] = size
    return size


def get_initial_checkpoint(config: dict[str, Any]) -> str | None:
    """Return the path, URL or hub name of the initial weights, or None for random weights."""
    hooks = [
        hook
        for hook in config.get("custom_hooks") or []
        if get_type_name(hook) == "InitialWeightsHook"
    ]
    checkpoints = [config.get("load_from"), *(hook["checkpoint"] for hook in hooks)]
    return next(
        filter(
            None, [*checkpoints, *map(_get_init_checkpoint, iter_nested_dicts(config["model"]))]
        ),
        None,
    )


def remove_pretrained_init(config: dict[str, Any]) -> None:
    """Remove pretrained initializers, to skip their download when a checkpoint is loaded anyway."""
    for node in iter_nested_dicts(config):
        if _get_init_checkpoint(node):
            node.pop("init_cfg", None)
            node.pop("pretrained", None)


def _get_init_checkpoint(node: dict[str, Any]) -> str | None:
    checkpoints = (init.get("checkpoint") for init in iter_nested_dicts(node.get("init_cfg")))
    return node.get("pretrained") or next(filter(None, checkpoints), None)
