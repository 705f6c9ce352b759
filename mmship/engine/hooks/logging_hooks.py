"""Hooks that write the training history, plot its curves and report progress."""

import json
import math
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmship.utils.fileio import write_json
from mmship.utils.logging import create_progress_bar, logger
from mmship.visualization.plots import plot_training


def get_ap_scores(metrics: dict[str, float]) -> dict[str, float]:
    """Return AP50 and AP from `ShipMetric`, or an empty dict for another metric."""
    return {key: metrics[f"ship/{key}"] for key in ("ap50", "ap") if f"ship/{key}" in metrics}


@HOOKS.register_module()
class CurvesHook(Hook):
    """Writes each epoch's losses, scores and time to `history.json`, and plots `curves.png`."""

    def __init__(self) -> None:
        self.history: list[dict[str, float]] = []
        self.losses: dict[str, list[float]] = defaultdict(list)
        self.epoch_start_time: float | None = None

    @master_only
    def before_train(self, runner: Runner) -> None:
        self.path = Path(runner.work_dir, "history.json")
        if runner.iter > 0 and self.path.exists():
            rows = json.loads(self.path.read_text(encoding="utf-8"))
            self.history = [row for row in rows if row["epoch"] <= runner.epoch]

    def before_train_epoch(self, runner: Runner) -> None:
        self.epoch_start_time = time.perf_counter()

    @master_only
    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        for name, tensor in outputs.items():
            if "loss" in name and math.isfinite(value := tensor.item()):
                self.losses[name].append(value)

    @master_only
    def after_train_epoch(self, runner: Runner) -> None:
        mean_losses = {name: fmean(values) for name, values in self.losses.items()}
        self.losses.clear()
        self.history.append(
            {"epoch": runner.epoch + 1, **mean_losses, **self._get_epoch_duration()}
        )
        write_json(self.path, self.history)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if self.history:
            self.history[-1] |= get_ap_scores(metrics) | self._get_epoch_duration()
            write_json(self.path, self.history)
            plot_training(self.path.with_name("curves.png"), self.history)

    def _get_epoch_duration(self) -> dict[str, float]:
        """Return an empty dict before the first epoch, when a resumed run validates."""
        return (
            {}
            if self.epoch_start_time is None
            else {"seconds": time.perf_counter() - self.epoch_start_time}
        )


class ProgressHook(Hook):
    """Logs one line per epoch, and shows a progress bar on a terminal."""

    priority = "BELOW_NORMAL"  # Runs after `CurvesHook` has computed the mean losses.

    @master_only
    def before_train(self, runner: Runner) -> None:
        self.progress_bar = create_progress_bar(None, "training", runner.max_iters - runner.iter)
        self.curves_hook = next(hook for hook in runner.hooks if isinstance(hook, CurvesHook))

    @master_only
    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self.progress_bar.update()

    @master_only
    def after_train_epoch(self, runner: Runner) -> None:
        self.progress_bar.clear()
        loss = self.curves_hook.history[-1].get("loss", math.nan)
        logger.info("Epoch %d/%d: loss %.3f", runner.epoch + 1, runner.max_epochs, loss)

    @master_only
    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self.progress_bar.clear()
        logger.info("  val AP50 %(ap50).1f, AP %(ap).1f", get_ap_scores(metrics))

    @master_only
    def after_train(self, runner: Runner) -> None:
        self.progress_bar.close()
