"""Initial weights for training."""

import re
from pathlib import Path
from typing import Any

from mmengine.runner import CheckpointLoader
from torch import nn

from mmship.config_tools.traversal import get_type_name, iter_nested_dicts
from mmship.engine.checkpoint import read_checkpoint
from mmship.models.utils.darknet_init import load_darknet_weights
from mmship.models.utils.hub_init import load_pretrained
from mmship.utils.errors import InputError


def set_initial_weights(config: Any, path: Path) -> None:
    """Set `path` as the initial weights of `config`, in a form that tools/train.py loads too."""
    config.custom_hooks = [
        hook for hook in config.custom_hooks if get_type_name(hook) != "InitialWeightsHook"
    ]
    if _is_darknet_file(path):
        config.custom_hooks.append({"type": "InitialWeightsHook", "checkpoint": str(path)})
    config.load_from = None if _is_darknet_file(path) else str(path)


def prefetch_initial_weights(config: Any, model: nn.Module) -> None:
    """Fetch all initial weights of `config`, so that a missing file or connection fails early."""
    match config.model:
        case {"backbone": {"init_cfg": {"type": "ModelHub", "checkpoint": name}}}:
            load_pretrained(model.get_submodule("backbone"), name)
    for node in iter_nested_dicts(config.model):
        if node.get("type") == "Pretrained":
            _fetch_checkpoint(
                node["checkpoint"], "pass a local copy with --backbone FILE, or --backbone none"
            )
    if (name := config.get("load_from")) and not Path(name).is_file():
        _fetch_checkpoint(name, "pass a local copy with --weights FILE")


def _fetch_checkpoint(name: str, hint: str) -> None:
    try:
        CheckpointLoader.load_checkpoint(name, "cpu", logger="silent")
    except Exception as error:  # Each of MMEngine's loaders has its own exception types.
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{name}: cannot load the initial weights ({cause}); {hint}") from error


def read_initial_classes(path: Path) -> tuple[str, ...]:
    """Return the class names of a checkpoint. A Darknet file has none."""
    return () if _is_darknet_file(path) else read_checkpoint(path).classes


def load_initial_weights(model: nn.Module, path: Path) -> str:
    """Load the matching tensors of a checkpoint or Darknet file, and return a summary of them."""
    if _is_darknet_file(path):
        return f"Darknet layers {load_darknet_weights(model, path)}"
    state_dict = model.state_dict()
    matching_tensors = {
        name: tensor
        for name, tensor in read_checkpoint(path).state_dict.items()
        if name in state_dict and state_dict[name].shape == getattr(tensor, "shape", None)
    }
    if not any(tensor.ndim > 1 for tensor in matching_tensors.values()):
        raise InputError(f"{path}: no layer matches the model in name and shape")
    model.load_state_dict(matching_tensors, strict=False)
    return f"{len(matching_tensors)} of the model's {len(state_dict)} tensors"


def _is_darknet_file(path: Path) -> bool:
    return bool(re.search(r"\.(weights|conv\.\d+)$", path.name, re.IGNORECASE))
