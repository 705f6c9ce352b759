"""Configs for MMDetection's `DetInferencer`, from a checkpoint or a model name."""

from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from mmship.compat.packages import CONFIG_DIRECTORY
from mmship.config_tools.builder import read_config
from mmship.engine.checkpoint import get_stored_config, read_checkpoint
from mmship.inference.bundled_weights import BUNDLED_CHECKPOINTS
from mmship.utils.constants import MODEL_NAMES


def resolve_model_name(name: str) -> tuple[Config | ConfigDict, str | None]:
    """Return the config and the default weights of `mmship::NAME`.

    `name` is that of bundled weights or of a model, or a path below `configs/`.
    """
    if name in BUNDLED_CHECKPOINTS:
        return ConfigDict(), str(BUNDLED_CHECKPOINTS[name])  # The checkpoint has the config.
    return read_config(name if name in MODEL_NAMES else CONFIG_DIRECTORY / name), None


def build_inferencer_config(path: Path) -> dict[str, Any]:
    """Complete a checkpoint's stored config, without executing any of it."""
    config = get_stored_config(read_checkpoint(path), path)
    dataset = {
        "type": "BaseDetDataset",
        "metainfo": {"palette": "random"},
        "pipeline": config["test_pipeline"],
    }
    return {
        "model": config["model"],
        "test_dataloader": {"dataset": dataset},
        "visualizer": {"type": "DetLocalVisualizer"},
    }
