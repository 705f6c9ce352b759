"""Runs a config on MMEngine's runner, with the logging and resume logic of `mmship train`."""

import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmship.config_tools.traversal import get_initial_checkpoint, remove_pretrained_init
from mmship.engine.hooks.checkpoint_hooks import BestWeightsHook, InitialWeightsHook, ResumeHook
from mmship.engine.hooks.logging_hooks import ProgressHook
from mmship.utils.logging import logger


def run_training(config: Config, output_directory: Path, checkpoint: Path | None) -> None:
    """Train and write to `output_directory`, resuming from `checkpoint` unless it is None."""
    # Otherwise MMEngine runs its slow code formatter for every checkpoint.
    config = Config(config.to_dict(), format_python_code=False)
    config.work_dir = str(output_directory)
    config.launcher = "pytorch" if torch.distributed.is_initialized() else "none"
    # MMEngine caches loggers and visualizers by name, and would reuse an earlier run's.
    config.experiment_name = f"mmship-{time.time_ns()}"
    if config.get("visualizer"):
        config.visualizer.name = config.experiment_name
    else:
        config.visualizer = None
    config.resume = checkpoint is not None
    initial_checkpoint = config.get("load_from")
    config.load_from = str(checkpoint) if checkpoint else initial_checkpoint

    hooks: list[Hook] = [ProgressHook()]
    if checkpoint:
        remove_pretrained_init(config.model)
        hooks.append(ResumeHook())
        # With the initial seed, the run would repeat the random samples of its first epochs.
        entropy = [config.randomness.seed, *checkpoint.name.encode()]
        config.randomness.seed = int(np.random.default_rng(entropy).integers(2**30))
    elif initial_checkpoint and Path(initial_checkpoint).is_file():
        config.load_from = None
        hooks.append(InitialWeightsHook(initial_checkpoint))
    elif not get_initial_checkpoint(config):
        logger.info("Starting from random weights")
    runner = _QuietRunner.from_cfg(config)
    for hook in hooks:
        runner.register_hook(hook)
    for hook in runner.hooks:
        if isinstance(hook, BestWeightsHook):
            hook.is_existing_file_valid = True
    runner.train()


class _QuietRunner(Runner):
    """A runner that logs only to its file and does not dump the config."""

    def build_logger(self, *args: Any, **options: Any) -> Any:
        logger = super().build_logger(*args, **options)
        logger.handlers = [
            handler for handler in logger.handlers if isinstance(handler, logging.FileHandler)
        ]
        logger.addHandler(logging.NullHandler())
        return logger

    def dump_config(self) -> None:
        """Do nothing: the output directory already contains `config.py`."""
