"""Score threshold, non-maximum suppression and box voting."""

from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np

from mmship.structures.bbox import Array, Size, compute_iou, get_box_sizes
from mmship.structures.instances import Detections

MIN_VOTER_SCORE = 0.05
CLASS_AGNOSTIC_NMS_IOU = 0.7  # Above this IoU, boxes of different classes are duplicates.


@dataclass(frozen=True, slots=True)
class Postprocessor:
    """Per-class non-maximum suppression.

    Attributes:
        min_score: The score threshold.
        max_candidates: The number of top-scoring boxes that enter NMS.
        max_iou: The NMS IoU threshold. None disables NMS.
        max_detections: The number of detections kept after NMS.
        vote_iou: The IoU threshold of box voting. None disables it.
        min_side: A box's width and height must exceed this, in image pixels.
    """

    min_score: float
    max_candidates: int
    max_iou: float | None
    max_detections: int
    vote_iou: float | None = None
    min_side: float = 0

    def as_dict(self) -> dict[str, Any]:
        """Return the `selection` object of the export metadata."""
        return {
            "min_score": self.min_score,
            "candidates": self.max_candidates,
            "max_iou": self.max_iou,
            "max_ships": self.max_detections,
            "vote_iou": self.vote_iou,
            "min_side": self.min_side,
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        """Parse the output of `as_dict`."""
        return cls(
            min_score=content["min_score"],
            max_candidates=content["candidates"],
            max_iou=content["max_iou"],
            max_detections=content["max_ships"],
            vote_iou=content.get("vote_iou"),
            min_side=content.get("min_side", 0),
        )

    def __call__(
        self, boxes: Array, scores: Array, scaled_size: Size, image_size: Size
    ) -> Detections:
        """Select detections from boxes (N, 4) and scores (N, classes), by descending score.

        Boxes are rescaled from `scaled_size` to `image_size`, and clipped to it.
        """
        # Low-score boxes vote too, so that a voted box does not depend on `min_score`.
        threshold = min(self.min_score, MIN_VOTER_SCORE) if self.vote_iou else self.min_score
        flat_scores = scores.ravel()
        indices = np.flatnonzero(flat_scores >= threshold)
        indices = indices[np.argsort(-flat_scores[indices], kind="stable")[: self.max_candidates]]
        box_indices, labels = np.divmod(indices, scores.shape[1])
        limits = np.array(image_size * 2, float)
        boxes = (boxes[box_indices] * (limits / (scaled_size * 2))).clip(0, limits)
        is_large_enough = (get_box_sizes(boxes) > self.min_side).all(axis=1)
        candidates = Detections(boxes, labels, flat_scores[indices])[is_large_enough]

        detections = candidates.filter_by_score(self.min_score)
        if self.max_iou is None:
            return detections
        detections = apply_nms(detections, self.max_iou)[: self.max_detections]
        return _vote_boxes(detections, candidates, self.vote_iou) if self.vote_iou else detections


def apply_nms(
    detections: Detections, max_iou: float, *, class_agnostic: bool = False
) -> Detections:
    """Apply greedy non-maximum suppression to detections sorted by descending score."""
    if len(detections.scores) < 2:
        return detections
    boxes_xywh = np.hstack([detections.boxes[:, :2], get_box_sizes(detections.boxes)])
    # OpenCV drops a score that equals its threshold, so pass ranks, which are above 0.
    ranks = np.arange(len(boxes_xywh), 0, -1, dtype=np.float32)
    groups = np.zeros_like(detections.labels) if class_agnostic else detections.labels
    kept = cv2.dnn.NMSBoxesBatched(boxes_xywh, ranks, groups, 0, max_iou)  # type: ignore[arg-type]
    return detections[np.asarray(kept)]


def _vote_boxes(detections: Detections, candidates: Detections, min_iou: float) -> Detections:
    """Replace each box by the score-weighted mean of the candidates that overlap it."""
    voters = candidates.filter_by_score(MIN_VOTER_SCORE)
    voted_count = len(detections.filter_by_score(MIN_VOTER_SCORE).scores)
    ious = compute_iou(detections.boxes[:voted_count, None], voters.boxes)
    weights = (ious >= min_iou) * voters.scores
    means = weights @ voters.boxes / weights.sum(axis=1, keepdims=True)
    boxes = np.vstack([means, detections.boxes[voted_count:]])
    return Detections(boxes, detections.labels, detections.scores)
