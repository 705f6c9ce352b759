"""Checkpoints that embed their config. Reading one never executes its contents."""

import ast
import io
import re
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import MODELS, TASK_UTILS, TRANSFORMS
from mmengine.runner.checkpoint import load_from_local, weights_to_cpu

from mmship.config_tools.traversal import get_innermost_dataset, iter_nested_dicts
from mmship.utils.constants import MAX_INPUT_SIDE_PIXELS, MAX_WEIGHTS_MB
from mmship.utils.errors import InputError
from mmship.utils.fileio import check_file_size, require_file, write_atomically
from mmship.utils.validation import check_range

FORMAT_VERSION = 1
MAX_CONFIG_BYTES = 1 << 20
MAX_CONFIG_VALUES = 1_000_000
_MMCV_OP_TYPES = (
    "nms",
    "soft_nms",
    "RoIAlign",
    "RoIPool",
)  # These come from mmcv.ops, not a registry.
_UNSAFE_TYPES = ("CameraMotionCompensation",)  # These pass an argument to eval().


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A checkpoint's tensors and metadata. `config` is not validated."""

    state_dict: dict[str, torch.Tensor]
    classes: tuple[str, ...]
    config: Any
    scores: dict[str, float]


def extract_inference_config(config: Any) -> dict[str, Any]:
    """Return the `model` and `test_pipeline` of a full config."""
    loader = config.get("test_dataloader") or config["val_dataloader"]
    pipeline = get_innermost_dataset(loader["dataset"])["pipeline"]
    return {"model": config["model"], "test_pipeline": pipeline}


def write_checkpoint(
    path: Path,
    model: torch.nn.Module,
    config: dict[str, Any],
    classes: Sequence[str],
    scores: dict[str, float],
) -> None:
    # Not under "cfg" or "config": MMEngine executes those entries as Python.
    mmship_meta = {
        "format": FORMAT_VERSION,
        "config": extract_inference_config(config),
        "scores": scores,
    }
    meta = {"mmship": mmship_meta, "dataset_meta": {"classes": tuple(classes)}}
    buffer = io.BytesIO()  # torch.save does not report the cause of a write error.
    torch.save({"state_dict": weights_to_cpu(model.state_dict()), "meta": meta}, buffer)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a `best.pth`, or any MMDetection checkpoint."""
    require_file(path, MAX_WEIGHTS_MB)
    check_file_size(path, _get_uncompressed_size(path), MAX_WEIGHTS_MB)
    try:
        with warnings.catch_warnings(action="ignore"):
            content = load_from_local(str(path), "cpu")
        state_dict, meta = content.get("state_dict", content), content.get("meta", {})
        _check_value_count(meta)
        mmship_meta = meta.get("mmship", {})
        checkpoint = Checkpoint(
            state_dict,
            tuple(map(str, meta.get("dataset_meta", {}).get("classes") or ())),
            mmship_meta.get("config") or meta.get("cfg"),
            mmship_meta.get("scores", {}),
        )
        is_newer_format = mmship_meta.get("format", FORMAT_VERSION) > FORMAT_VERSION
        tensors = [value for value in state_dict.values() if isinstance(value, torch.Tensor)]
    except Exception as error:  # torch.load raises many exception types on invalid input.
        global_match = re.search(
            r"Unsupported global: GLOBAL (\S+)|unsupported GLOBAL (\S+)", str(error)
        )
        cause = "corrupt or in another format"
        if global_match:
            cause = f"loading it would execute {global_match[1] or global_match[2]}"
        raise InputError(f"{path}: not a weights file: {cause}") from error
    if is_newer_format:
        raise InputError(f"{path}: has format {mmship_meta['format']}; upgrade mmship to read it")
    if not tensors:
        raise InputError(f"{path}: not a weights file: it contains no tensors")
    # A tensor with stride 0 is stored as a single value.
    check_file_size(path, sum(tensor.nbytes for tensor in tensors), MAX_WEIGHTS_MB)
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise InputError(f"{path}: contains non-finite weights")
    return checkpoint


def _get_uncompressed_size(path: Path) -> int:
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # torch.load reports the error.
        return sum(member.file_size for member in archive.infolist())
    return 0


def _check_value_count(content: Any) -> None:
    """Limit the number of nested values, which shared references can make exponential."""
    nodes = [content]
    for node in nodes:
        if isinstance(node, dict | list | tuple | set):
            nodes.extend(node.items() if isinstance(node, dict) else node)
        if len(nodes) > MAX_CONFIG_VALUES:
            raise ValueError(f"the metadata has more than {MAX_CONFIG_VALUES} values")


def get_stored_config(checkpoint: Checkpoint, path: Path) -> dict[str, Any]:
    """Return the embedded inference config, after checking that all its types are registered."""
    config = checkpoint.config
    try:
        if config is None:
            raise ValueError("the checkpoint has no config")
        if isinstance(config, str):
            config = extract_inference_config(_parse_literals(config))
        config = {"model": config["model"], "test_pipeline": config["test_pipeline"]}
        for node in iter_nested_dicts(config):
            node.pop("init_cfg", None)
            node.pop("pretrained", None)
            _check_module_type(node)
        for transform in iter_nested_dicts(config["test_pipeline"]):
            for key in transform.keys() & {"scale", "size"}:
                check_range(
                    f"test_pipeline {key}", np.max(transform[key] or 1), 0, MAX_INPUT_SIDE_PIXELS
                )
    except (ValueError, SyntaxError, LookupError, TypeError, RecursionError, MemoryError) as error:
        raise InputError(
            f"{path}: cannot use the embedded config: {error}; pass one with --config"
        ) from error
    return config


def _check_module_type(node: dict[str, Any]) -> None:
    """Reject unregistered types: MMEngine imports any dotted name, and mmcv evals an NMS type."""
    if node.get("_scope_", "mmdet") != "mmdet":
        raise ValueError(f"unsupported _scope_ {node['_scope_']!r}")
    if "type" not in node or node["type"] in _MMCV_OP_TYPES:
        return
    name = str(node["type"]).removeprefix("mmdet.")
    is_registered = False
    for registry in (MODELS, TASK_UTILS, TRANSFORMS):
        registry.get("Darknet19")  # Imports the modules of MMDetection and mmship.
        is_registered |= name in registry.module_dict or name in registry.parent.module_dict
    if not is_registered or name in _UNSAFE_TYPES:
        raise ValueError(f"type {node['type']!r} is not an allowed MMDetection or mmship module")


def _parse_literals(text: str) -> dict[str, Any]:
    """Parse the config text of an MMDetection checkpoint, allowing only literals and dict()."""
    if len(text) > MAX_CONFIG_BYTES:
        raise ValueError(f"the config is larger than {MAX_CONFIG_BYTES} bytes")

    def parse_value(node: ast.expr) -> Any:
        match node:
            case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
                return {keyword.arg: parse_value(keyword.value) for keyword in keywords}
            case ast.List(elts=items):
                return list(map(parse_value, items))
            case ast.Tuple(elts=items):
                return tuple(map(parse_value, items))
            case ast.Constant() | ast.UnaryOp():
                return ast.literal_eval(node)
        raise ValueError(f"line {node.lineno} is not a literal")

    required_keys = ("model", "val_dataloader", "test_dataloader")
    config = {}
    for statement in ast.parse(text).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=node) if name in required_keys:
                config[name] = parse_value(node)
    return config
