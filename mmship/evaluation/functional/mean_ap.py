"""Average precision by the VOC 11-point, VOC all-point and COCO protocols."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmship.structures.bbox import Array, compute_iof, compute_iou, get_box_sizes
from mmship.structures.instances import Detections, GroundTruth

COCO_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
COCO_RECALL_THRESHOLDS = np.linspace(0, 1, 101)
COCO_MAX_DETECTIONS = 100  # Per image and class.
VOC_IOU_THRESHOLD = 0.5
VOC_RECALL_THRESHOLDS = np.arange(11) / 10
AP_METRIC_NAMES = ("ap50", "ap", "voc_11_point", "voc_all_point")

FALSE_POSITIVE = 0
TRUE_POSITIVE = 1
IGNORED = -1


@dataclass(frozen=True, slots=True)
class ClassScores:
    """One class's counts and APs in percent. The APs are None if it has no ground truth."""

    boxes: int
    detections: int
    ap50: float | None = None
    ap: float | None = None
    voc_11_point: float | None = None
    voc_all_point: float | None = None
    precision: Array | None = field(default=None, repr=False)  # By recall, at IoU 0.5.


@dataclass(frozen=True, slots=True)
class DetectionScores:
    """Means in percent over the classes with ground truth. `ap50` and `ap` are COCO's."""

    ap50: float
    ap: float
    voc_11_point: float
    voc_all_point: float
    images: int
    classes: dict[str, ClassScores]

    def __str__(self) -> str:
        width = max(map(len, [*self.classes, "class"]))

        def format_row(name: str, box_count: int, scores: object) -> str:
            values = (getattr(scores, metric) for metric in AP_METRIC_NAMES)
            cells = ("-" if value is None else f"{value:.1f}" for value in values)
            return f"{name:{width}} {box_count:7}" + "".join(f"{cell:>10}" for cell in cells)

        titles = ("COCO AP50", "COCO AP", "VOC 11-pt", "VOC all")
        return "\n".join(
            [
                f"{'class':{width}}   boxes" + "".join(f"{title:>10}" for title in titles),
                *(format_row(name, scores.boxes, scores) for name, scores in self.classes.items()),
                format_row("all", sum(scores.boxes for scores in self.classes.values()), self),
            ]
        )

    def as_dict(self) -> dict[str, Any]:
        return {
            **{key: getattr(self, key) for key in AP_METRIC_NAMES},
            "images": self.images,
            "classes": {
                name: {
                    **{key: getattr(scores, key) for key in AP_METRIC_NAMES},
                    "boxes": scores.boxes,
                    "detections": scores.detections,
                }
                for name, scores in self.classes.items()
            },
        }


@dataclass(frozen=True, slots=True)
class Ranking:
    """One class's detections in all images, by descending score.

    Attributes:
        image_indices: (N,) index of each detection's image.
        outcomes: (11, N) FALSE_POSITIVE, TRUE_POSITIVE or IGNORED. Row 0 follows VOC, and the
            others follow COCO at each IoU threshold.
        box_counts: The number of ground-truth boxes in each image.
    """

    image_indices: Array
    outcomes: Array
    box_counts: Array

    def compute_precisions(self, repeats: Array | None = None) -> Array:
        """Return precision by COCO IoU and recall threshold, with image weights `repeats`."""
        repeats = np.ones_like(self.box_counts) if repeats is None else repeats
        weights, box_count = repeats[self.image_indices], repeats @ self.box_counts
        curves = (_compute_pr_curve(row, weights, box_count) for row in self.outcomes[1:])
        return np.array(
            [_interpolate_precision(COCO_RECALL_THRESHOLDS, *curve) for curve in curves]
        )


def evaluate_detections(
    images: Sequence[tuple[Detections, GroundTruth]],
    classes: Sequence[str],
    area_range: tuple[float, float] = (0, np.inf),
) -> DetectionScores:
    """Compute the APs. As in COCO, boxes outside `area_range` (square pixels) are ignored.

    A `difficult` box is a crowd for COCO's APs: any number of detections inside it are ignored.
    For VOC's, a detection is ignored if it matches the box by IoU.
    """
    by_class = {
        name: _compute_class_scores(rank_detections(images, label, area_range))
        for label, name in enumerate(classes)
    }
    present = [scores for scores in by_class.values() if scores.boxes]
    means = {
        metric: sum(getattr(scores, metric) for scores in present) / max(len(present), 1)
        for metric in AP_METRIC_NAMES
    }
    return DetectionScores(**means, images=len(images), classes=by_class)


def rank_detections(
    images: Sequence[tuple[Detections, GroundTruth]],
    label: int,
    area_range: tuple[float, float] = (0, np.inf),
) -> Ranking:
    def is_outside_range(boxes: Array) -> Array:
        area = get_box_sizes(boxes).prod(axis=1)
        return (area < area_range[0]) | (area > area_range[1])

    box_counts, detection_counts = np.zeros((2, len(images)), np.int64)
    scores, outcomes = [np.empty(0)], [np.empty((1 + len(COCO_IOU_THRESHOLDS), 0), np.int8)]
    for index, (all_detections, ground_truth) in enumerate(images):
        gt = ground_truth[ground_truth.labels == label]
        detections = all_detections[all_detections.labels == label]
        is_ignored = gt.difficult | is_outside_range(gt.boxes)
        box_counts[index], detection_counts[index] = (~is_ignored).sum(), len(detections.scores)
        if detection_counts[index]:
            detections = detections[np.argsort(-detections.scores, kind="stable")]
            matched = _match_class_detections(detections.boxes.astype(float), gt, is_ignored)
            matched[(matched == FALSE_POSITIVE) & is_outside_range(detections.boxes)] = IGNORED
            scores.append(detections.scores)
            outcomes.append(matched)
    order = np.argsort(-np.concatenate(scores), kind="stable")
    image_indices = np.arange(len(images)).repeat(detection_counts)
    return Ranking(image_indices[order], np.hstack(outcomes)[:, order], box_counts)


def _compute_class_scores(ranking: Ranking) -> ClassScores:
    box_count, detection_count = int(ranking.box_counts.sum()), len(ranking.image_indices)
    if not box_count:
        return ClassScores(box_count, detection_count)
    voc = _compute_pr_curve(ranking.outcomes[0], np.ones(detection_count, np.int64), box_count)
    precisions = ranking.compute_precisions()
    return ClassScores(
        box_count,
        detection_count,
        ap50=100 * float(precisions[0].mean()),
        ap=100 * float(precisions.mean()),
        voc_11_point=100 * float(_interpolate_precision(VOC_RECALL_THRESHOLDS, *voc).mean()),
        voc_all_point=100 * float(np.diff(voc[0], prepend=0) @ voc[1]),
        precision=precisions[0],
    )


def compute_coco_overlaps(boxes: Array, gt: GroundTruth) -> Array:
    """Return the (N, G) IoUs, or for a difficult box the fraction of each of `boxes` inside it."""
    overlaps = compute_iou(boxes[:, None], gt.boxes)
    if gt.difficult.any():
        overlaps[:, gt.difficult] = compute_iof(boxes[:, None], gt.boxes[gt.difficult])
    return overlaps


def _match_class_detections(boxes: Array, gt: GroundTruth, is_ignored: Array) -> Array:
    """Return the (11, N) outcomes of `boxes`, sorted by score, as in `Ranking.outcomes`."""
    outcomes = np.full((1 + len(COCO_IOU_THRESHOLDS), len(boxes)), FALSE_POSITIVE, np.int8)
    voc, coco = outcomes[0], outcomes[1:]

    # VOC considers only the box of highest IoU, even if it is already matched.
    ious, voc_matched = compute_iou(boxes[:, None], gt.boxes), set()
    for index in np.flatnonzero((ious >= VOC_IOU_THRESHOLD).any(axis=1)):
        if is_ignored[best := ious[index].argmax()]:
            voc[index] = IGNORED
        elif best not in voc_matched:
            voc[index] = TRUE_POSITIVE
            voc_matched.add(best)

    # COCO takes the best unmatched box: regular before ignored, and the last of a tie.
    overlaps = compute_coco_overlaps(boxes[:COCO_MAX_DETECTIONS], gt)
    coco_matched = np.zeros((len(COCO_IOU_THRESHOLDS), len(is_ignored)), bool)
    for index in np.flatnonzero((overlaps >= COCO_IOU_THRESHOLDS[0]).any(axis=1)):
        row = overlaps[index]
        candidates = (row >= COCO_IOU_THRESHOLDS[:, None]) & ~coco_matched
        regular = candidates & ~is_ignored
        candidates = np.where(regular.any(axis=1, keepdims=True), regular, candidates)
        threshold_indices = np.flatnonzero(candidates.any(axis=1))
        gt_indices = len(row) - 1 - (candidates[threshold_indices] * row)[:, ::-1].argmax(axis=1)
        coco_matched[threshold_indices, gt_indices] = ~gt.difficult[gt_indices]
        coco[threshold_indices, index] = np.where(is_ignored[gt_indices], IGNORED, TRUE_POSITIVE)
    coco[:, COCO_MAX_DETECTIONS:] = IGNORED
    return outcomes


def _compute_pr_curve(outcomes: Array, weights: Array, box_count: int) -> tuple[Array, Array]:
    """Return the recall and the interpolated precision at each true positive."""
    indices = np.flatnonzero((outcomes == TRUE_POSITIVE) & (weights > 0))
    true_positives = np.cumsum(weights[indices])
    precision = true_positives / np.cumsum(weights * (outcomes != IGNORED))[indices]
    return true_positives / box_count, np.maximum.accumulate(precision[::-1])[::-1]


def _interpolate_precision(recall_thresholds: Array, recall: Array, precision: Array) -> Array:
    return np.append(precision, 0)[np.searchsorted(recall, recall_thresholds)]
