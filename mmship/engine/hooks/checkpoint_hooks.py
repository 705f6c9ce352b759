"""Hooks that load initial weights, resume a run and save checkpoints."""

import warnings
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmship.engine.checkpoint import read_checkpoint, write_checkpoint
from mmship.engine.hooks.logging_hooks import get_ap_scores
from mmship.engine.pretrained import load_initial_weights
from mmship.utils.logging import logger


def unwrap_model(runner: Runner) -> Any:
    return runner.model.module if runner.distributed else runner.model


@HOOKS.register_module()
class BestWeightsHook(Hook):
    """Saves the weights with the highest sum of validation AP50 and AP as `best.pth`.

    AP50 alone saturates early, and its noise would select an epoch with worse localization.
    """

    priority = "ABOVE_NORMAL"  # Runs before EMAHook swaps the validated weights out.
    best_score: float | None = None
    is_existing_file_valid = False  # Whether a `best.pth` before the first epoch is this run's.

    @master_only
    def before_train(self, runner: Runner) -> None:
        self.path = Path(runner.work_dir, "best.pth")
        has_scores = (runner.iter > 0 or self.is_existing_file_valid) and self.path.exists()
        scores = read_checkpoint(self.path).scores if has_scores else {}
        self.best_score = scores.get("ap50", 0) + scores.get("ap", 0)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        scores = get_ap_scores(metrics)
        if self.best_score is not None and scores and sum(scores.values()) >= self.best_score:
            self.best_score = sum(scores.values())
            classes = runner.val_dataloader.dataset.metainfo["classes"]
            scores["epoch"] = runner.epoch
            write_checkpoint(self.path, unwrap_model(runner), runner.cfg.to_dict(), classes, scores)


@HOOKS.register_module()
class NoCheckpointHook(Hook):
    """Ignores the checkpoint that MMDetection's test.py requires, for a model without weights."""

    def before_run(self, runner: Runner) -> None:
        runner._load_from = None


@HOOKS.register_module()
class InitialWeightsHook(Hook):
    """Loads initial weights. Unlike `load_from`, it also reads Darknet files."""

    def __init__(self, checkpoint: str) -> None:
        self.path = Path(checkpoint)

    def before_train(self, runner: Runner) -> None:
        if runner.iter == 0:
            summary = load_initial_weights(unwrap_model(runner), self.path)
            logger.info("Loaded %s from %s", summary, self.path)


class ResumeHook(Hook):
    priority = "LOWEST"  # The other hooks must be initialized before validation.

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """Replay the schedulers instead of loading their state, so that max_epochs can change."""
        meta = checkpoint["meta"]
        epoch_length = len(runner.train_dataloader)
        meta["iter"] = meta["epoch"] * epoch_length  # The number of ranks may have changed.
        with warnings.catch_warnings(action="ignore"):  # scheduler.step() before optimizer.step().
            for step in range(1, meta["iter"] + 1):
                for scheduler in runner.param_schedulers or []:
                    if not scheduler.by_epoch or step % epoch_length == 0:
                        scheduler.step()
        checkpoint.pop("param_schedulers", None)
        meta.pop("seed", None)  # MMEngine would restore it; see `run_training`.
        replayed_state = runner.optim_wrapper.state_dict()
        checkpoint["optimizer"] |= {
            key: replayed_state[key] for key in replayed_state.keys() - {"state", "loss_scaler"}
        }
        logger.info("Resuming after epoch %d", meta["epoch"])

    def before_train(self, runner: Runner) -> None:
        """Repeat the validation, since a run can be killed between checkpoint and validation."""
        if runner.epoch % runner.val_interval == 0 or runner.epoch == runner.max_epochs:
            runner.val_loop.run()
