"""Single-object tracking metrics: those of Chen et al. (Eq. 16-21) and of OTB."""

from dataclasses import dataclass

import numpy as np

from mmship.structures.bbox import Array, compute_iou, xywh_to_xyxy

PRECISION_THRESHOLD_PIXELS = 20
SUCCESS_IOU_THRESHOLDS = np.linspace(0, 1, 21)


@dataclass(frozen=True, slots=True)
class SOTScores:
    """Center errors are in pixels. `precision` and `success_auc` are in percent.

    `mse` and `mad` follow the paper: they are deviations of the error from its own mean. A tracker
    with a constant error of 100 pixels scores 0 on both, so read them with `center_error`.
    """

    success_auc: float
    precision: float
    center_error: float
    mse: float
    mad: float

    def as_dict(self) -> dict[str, float]:
        """Return the scores under their keys in `summary.json` and the `follow/*` log."""
        return {
            "success_auc": self.success_auc,
            "precision": self.precision,
            "centre_error": self.center_error,
            "mse": self.mse,
            "mad": self.mad,
        }


def compute_center_errors(boxes: Array, ground_truth: Array) -> Array:
    """Return the center distances of (frames, 4) xywh boxes. NaN ground truth gives NaN."""
    offsets = boxes - ground_truth
    return np.hypot(*(offsets[:, :2] + offsets[:, 2:] / 2).T)


def evaluate_sot(boxes: Array, ground_truth: Array) -> SOTScores:
    """Score (frames, 4) xywh boxes. Frames with NaN ground truth (target absent) are skipped."""
    present = ~np.isnan(ground_truth).any(axis=1)
    boxes, ground_truth = boxes[present], ground_truth[present]
    distances, ious = (
        compute_center_errors(boxes, ground_truth),
        compute_iou(xywh_to_xyxy(boxes), xywh_to_xyxy(ground_truth)),
    )
    return SOTScores(
        success_auc=100 * float((ious.clip(max=1)[:, None] > SUCCESS_IOU_THRESHOLDS).mean()),
        precision=100 * float((distances <= PRECISION_THRESHOLD_PIXELS).mean()),
        center_error=float(distances.mean()),
        mse=float(distances.std()),
        mad=float(np.abs(distances - distances.mean()).mean()),
    )
