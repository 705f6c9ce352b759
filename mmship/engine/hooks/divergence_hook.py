"""Hook that stops a diverged training run."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from mmship.engine.hooks.checkpoint_hooks import unwrap_model
from mmship.utils.errors import DivergedError

MAX_NON_FINITE_COUNT_AT_EPOCH_END = 2  # One non-finite loss can be due to its batch.


@HOOKS.register_module()
class DivergenceHook(Hook):
    """Stops after `patience` consecutive non-finite losses, and before saving diverged weights.

    Diverged weights can be finite, because the optimizer skips non-finite steps. So it also stops
    if an epoch ends with non-finite losses, or if features are non-finite in validation.
    """

    priority = "HIGH"  # Restores the buffers before EMAHook averages them.

    def __init__(self, patience: int = 20) -> None:
        self.max_non_finite_count = patience
        self.non_finite_count = 0

    def before_train_epoch(self, runner: Runner) -> None:
        self.finite_buffers = [buffer.clone() for buffer in runner.model.buffers()]

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if outputs["loss"].isfinite():
            self.non_finite_count = 0
            return
        self.non_finite_count += 1
        self._check_non_finite_count(runner, self.max_non_finite_count)
        # The optimizer skips the step, but the forward pass has updated the running statistics.
        for buffer, finite_buffer in zip(runner.model.buffers(), self.finite_buffers, strict=True):
            buffer.copy_(buffer.where(buffer.isfinite(), finite_buffer))

    def after_train_epoch(self, runner: Runner) -> None:
        limit = min(MAX_NON_FINITE_COUNT_AT_EPOCH_END, len(runner.train_dataloader))
        self._check_non_finite_count(runner, limit)
        if not all(tensor.isfinite().all() for tensor in runner.model.state_dict().values()):
            _raise_diverged(runner, runner.epoch + 1, "the weights are not finite")

    def before_val(self, runner: Runner) -> None:
        def check_features(module: Any, inputs: Any, feats: Any) -> None:
            feats = feats if isinstance(feats, list | tuple) else [feats]
            if not all(feat.isfinite().all() for feat in feats if isinstance(feat, Tensor)):
                _raise_diverged(runner, runner.epoch, "the features are not finite in validation")

        self.forward_hooks = [
            module.register_forward_hook(check_features)
            for name, module in unwrap_model(runner).named_children()
            if name in ("backbone", "neck")
        ]

    def after_val(self, runner: Runner) -> None:
        for forward_hook in self.forward_hooks:
            forward_hook.remove()

    def _check_non_finite_count(self, runner: Runner, limit: int) -> None:
        if self.non_finite_count >= limit:
            cause = f"the loss has not been finite for {self.non_finite_count} steps"
            _raise_diverged(runner, runner.epoch + 1, cause)


def _raise_diverged(runner: Runner, epoch: int, cause: str) -> None:
    raise DivergedError(
        f"{runner.work_dir}: training diverged in epoch {epoch}: {cause}. "
        "Any earlier checkpoint is kept; try a lower learning rate (--lr)"
    )
