"""Bootstrap confidence intervals of AP, and a breakdown of detection errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmship.evaluation.functional.mean_ap import (
    VOC_IOU_THRESHOLD,
    DetectionScores,
    compute_coco_overlaps,
    evaluate_detections,
    rank_detections,
)
from mmship.structures.bbox import Array
from mmship.structures.instances import Detections, GroundTruth

BOOTSTRAP_SAMPLE_COUNT = 300
AREA_RANGES_SQUARE_PIXELS = {  # As in COCO.
    "small": (0, 32**2),
    "medium": (32**2, 96**2),
    "large": (96**2, np.inf),
}
UNMATCHED = -1
IGNORED = -2

type Images = Sequence[tuple[Detections, GroundTruth]]


def bootstrap_ap(images: Images, class_count: int, seed: int = 0) -> Array:
    """Return AP50 and AP in percent, shape (BOOTSTRAP_SAMPLE_COUNT, 2), over resampled images.

    One seed gives the same resamples for every detector, so the results are paired.
    """
    rankings = [rank_detections(images, label) for label in range(class_count)]
    rng = np.random.default_rng(seed)
    rows: list[tuple[float, float]] = []
    while len(rows) < BOOTSTRAP_SAMPLE_COUNT:
        repeats = np.bincount(rng.integers(len(images), size=len(images)), minlength=len(images))
        if present := [
            ranking.compute_precisions(repeats)
            for ranking in rankings
            if repeats @ ranking.box_counts
        ]:
            precisions = 100 * np.mean(present, axis=0)
            rows.append((precisions[0].mean(), precisions.mean()))
    return np.array(rows)


def compute_confidence_interval(samples: Array) -> list[float]:
    """Return the 95% percentile interval."""
    return np.percentile(samples, [2.5, 97.5]).tolist()


@dataclass(frozen=True, slots=True)
class MatchResult:
    """One image's detections. `matches` holds each one's GT index, UNMATCHED or IGNORED."""

    detections: Detections
    ground_truth: GroundTruth
    matches: Array

    @property
    def true_positive_mask(self) -> Array:
        """The detections that match a ground-truth box and its class."""
        return np.append(self.ground_truth.labels, [-1, -1])[self.matches] == self.detections.labels

    @property
    def false_negative_mask(self) -> Array:
        """The ground-truth boxes without a true positive."""
        is_matched = np.isin(
            np.arange(len(self.ground_truth.labels)), self.matches[self.true_positive_mask]
        )
        return ~is_matched & ~self.ground_truth.difficult

    @property
    def false_positive_mask(self) -> Array:
        return ~self.true_positive_mask & (self.matches != IGNORED)


def match_detections(detections: Detections, ground_truth: GroundTruth) -> MatchResult:
    """Match greedily by descending score to the unmatched box of highest IoU, of any class.

    An unmatched detection that lies mostly inside an ignored box is ignored.
    """
    detections = detections[np.argsort(-detections.scores, kind="stable")]
    overlaps = compute_coco_overlaps(detections.boxes, ground_truth)
    is_ignored = (overlaps[:, ground_truth.difficult] >= VOC_IOU_THRESHOLD).any(axis=1)
    matches = np.where(is_ignored, IGNORED, UNMATCHED)
    overlaps[:, ground_truth.difficult] = 0
    for index in np.flatnonzero((overlaps >= VOC_IOU_THRESHOLD).any(axis=1)):
        if overlaps[index, best := overlaps[index].argmax()] >= VOC_IOU_THRESHOLD:
            matches[index] = best
            overlaps[:, best] = 0
    return MatchResult(detections, ground_truth, matches)


def find_best_f1_threshold(images: Images) -> float:
    """Return the score threshold that maximizes F1. Detectors are calibrated differently."""
    match_results = [match_detections(*image) for image in images]
    scores = np.concatenate([result.detections.scores for result in match_results])
    order = np.argsort(-scores, kind="stable")
    true_positives = np.concatenate([result.true_positive_mask for result in match_results])[
        order
    ].cumsum()
    false_positives = np.concatenate([result.false_positive_mask for result in match_results])[
        order
    ].cumsum()
    box_count = sum((~ground_truth.difficult).sum() for _, ground_truth in images)
    return (
        float(
            scores[order][
                np.argmax(true_positives / (true_positives + false_positives + box_count))
            ]
        )
        if len(order)
        else 1.0
    )


def compute_confusion_matrix(match_results: Sequence[MatchResult], class_count: int) -> Array:
    """Return counts by true class (rows) and predicted class. The last index is background."""
    counts = np.zeros((class_count + 1, class_count + 1), np.int64)
    for match_result in match_results:
        ground_truth, is_counted = match_result.ground_truth, match_result.matches != IGNORED
        rows = np.append(ground_truth.labels, class_count)[match_result.matches[is_counted]]
        np.add.at(counts, (rows, match_result.detections.labels[is_counted]), 1)
        is_unmatched = ~ground_truth.difficult & ~np.isin(
            np.arange(len(ground_truth.labels)), match_result.matches
        )
        np.add.at(counts, (ground_truth.labels[is_unmatched], class_count), 1)
    return counts


@dataclass(frozen=True, slots=True)
class ErrorAnalysis:
    """One detector's results in a comparison. `match_results` are at the score `threshold`."""

    scores: DetectionScores
    bootstrap_aps: Array
    by_size: dict[str, DetectionScores]
    threshold: float
    match_results: list[MatchResult]

    def as_dict(self) -> dict[str, Any]:
        sizes = {}
        for name, scores in self.by_size.items():
            box_count = sum(class_scores.boxes for class_scores in scores.classes.values())
            aps = {"ap50": scores.ap50, "ap": scores.ap}
            sizes[name] = {"boxes": box_count, **(aps if box_count else dict.fromkeys(aps))}
        return self.scores.as_dict() | {
            "ap50_interval": compute_confidence_interval(self.bootstrap_aps[:, 0]),
            "ap_interval": compute_confidence_interval(self.bootstrap_aps[:, 1]),
            "sizes": sizes,
            "threshold": self.threshold,
            "confusion": compute_confusion_matrix(
                self.match_results, len(self.scores.classes)
            ).tolist(),
        }


def analyze_detections(images: Images, classes: Sequence[str]) -> ErrorAnalysis:
    threshold = find_best_f1_threshold(images)
    return ErrorAnalysis(
        evaluate_detections(images, classes),
        bootstrap_ap(images, len(classes)),
        {
            name: evaluate_detections(images, classes, areas)
            for name, areas in AREA_RANGES_SQUARE_PIXELS.items()
        },
        threshold,
        [
            match_detections(detections.filter_by_score(threshold), ground_truth)
            for detections, ground_truth in images
        ],
    )
