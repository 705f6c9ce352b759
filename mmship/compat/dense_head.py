"""The patch to MMDetection's dense heads."""

from functools import wraps
from types import ModuleType
from typing import Any


def patch_missing_loss(base_dense_head: ModuleType) -> None:
    """`BaseDenseHead` reads `loss_cls` in every prediction, and `SSDHead` never sets it."""
    original_predict = base_dense_head.BaseDenseHead._predict_by_feat_single

    @wraps(original_predict)
    def predict(self: Any, *args: Any, **options: Any) -> Any:
        # Not a class attribute, which would hide a subclass's submodule of that name.
        if not hasattr(self, "loss_cls"):
            self.loss_cls = None
        return original_predict(self, *args, **options)

    base_dense_head.BaseDenseHead._predict_by_feat_single = predict
