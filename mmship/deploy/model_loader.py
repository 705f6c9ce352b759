"""Builds a model and its test pipeline from a checkpoint."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.dataset import Compose
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope
from torch.nn.modules.module import register_module_parameter_registration_hook

from mmship.compat.registry import prefer_mmship_components
from mmship.config_tools.builder import read_config
from mmship.config_tools.traversal import (
    get_type_name,
    iter_nested_dicts,
    remove_pretrained_init,
    replace_setting,
    set_input_size,
)
from mmship.engine.checkpoint import extract_inference_config, get_stored_config, read_checkpoint
from mmship.structures.bbox import Size
from mmship.utils.errors import InputError
from mmship.utils.fileio import PathLike

EXTRA_PARAMETER_COUNT = 100_000_000  # Some modules build layers and then discard them.


@dataclass(frozen=True, slots=True)
class LoadedModel:
    path: Path
    model: Any
    pipeline: Compose  # From a decoded image to the model input.
    classes: tuple[str, ...]


def load_model(
    path: Path,
    config: PathLike | None = None,
    size: Size | None = None,
    min_score: float | None = None,
) -> LoadedModel:
    checkpoint = read_checkpoint(path)
    classes = checkpoint.classes
    if config:
        inference_config = extract_inference_config(full_config := read_config(config))
        nodes = iter_nested_dicts(full_config.val_dataloader)
        class_lists = (node["classes"] for node in nodes if "classes" in node)
        classes = classes or tuple(next(class_lists, ()))
        remove_pretrained_init(inference_config)
    else:
        inference_config = get_stored_config(checkpoint, path)
    if not classes:
        raise InputError(f"{path}: has no class names (meta.dataset_meta.classes)")
    transforms = [
        step
        for step in inference_config["test_pipeline"]
        if not get_type_name(step).startswith("Load")
    ]
    if size and not set_input_size(transforms, size):
        raise InputError(f"{path}: size has no effect, as its test pipeline does not resize")
    if min_score is not None:
        replace_setting(inference_config["model"], "score_thr", min_score)
    try:
        with (
            DefaultScope.overwrite_default_scope("mmdet"),
            nullcontext() if config else prefer_mmship_components(),
            _limit_parameter_count(checkpoint.state_dict),
        ):
            pipeline = Compose(transforms)
            model = revert_sync_batchnorm(MODELS.build(ConfigDict(inference_config["model"])))
        model.load_state_dict(checkpoint.state_dict)
    except Exception as error:  # MMDetection's modules raise many types for invalid arguments.
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{path}: does not fit its config: {cause}") from error
    return LoadedModel(path, model.eval(), pipeline, classes)


@contextmanager
def _limit_parameter_count(state_dict: dict[str, Any]) -> Iterator[None]:
    """Abort building a model that is far larger than `state_dict`, before memory runs out."""
    remaining_count = limit = EXTRA_PARAMETER_COUNT + 2 * sum(
        map(_get_parameter_cost, state_dict.values())
    )
    thread = threading.current_thread()

    def count_parameter(module: object, name: str, parameter: Any) -> None:
        nonlocal remaining_count
        remaining_count -= _get_parameter_cost(parameter) * (threading.current_thread() is thread)
        if remaining_count < 0:
            raise ValueError(f"the config builds a larger model, of over {limit} parameters")

    with register_module_parameter_registration_hook(count_parameter):
        yield


def _get_parameter_cost(tensor: Any) -> int:
    """Count the elements, with a minimum, since even a small layer takes time to build."""
    return max(tensor.numel(), 10_000) if isinstance(tensor, torch.Tensor) else 0
