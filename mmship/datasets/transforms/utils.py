"""Helpers for transforms. Like MMDetection's transforms, they use NumPy's global generator."""

from itertools import pairwise
from typing import Any

import numpy as np
from mmdet.structures.bbox import BaseBoxes, HorizontalBoxes
from numpy.random import randint, uniform
from numpy.typing import ArrayLike

from mmship.structures.bbox import get_box_sizes
from mmship.structures.instances import GroundTruth


class SampleCache[T](list[T]):
    """Fixed-capacity cache with random replacement."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity

    def add(self, item: T) -> None:
        if len(self) < self.capacity:
            self.append(item)
        else:
            self[randint(len(self))] = item

    def sample(self) -> T:
        return self[randint(len(self))]


def sample_log_uniform(low: float, high: float) -> float:
    return low * (high / low) ** uniform()


def sample_intervals(length: int, count: int) -> list[tuple[int, int]]:
    """Partition `range(length)` into `count` intervals at a random offset from equal parts."""
    bounds = (np.arange(1, count) + uniform(-0.4, 0.4)) * length / count
    return list(pairwise([0, *bounds.astype(int).tolist(), length]))


def get_ground_truth(results: dict[str, Any]) -> GroundTruth:
    boxes = results["gt_bboxes"]
    boxes = boxes.numpy() if isinstance(boxes, BaseBoxes) else boxes
    return GroundTruth(boxes, results["gt_bboxes_labels"], results["gt_ignore_flags"])


def set_ground_truth(results: dict[str, Any], *ground_truths: GroundTruth) -> dict[str, Any]:
    boxes = np.concatenate([gt.boxes for gt in ground_truths], dtype=np.float32)
    is_box_type = isinstance(results["gt_bboxes"], BaseBoxes)
    results["gt_bboxes"] = HorizontalBoxes(boxes, clone=False) if is_box_type else boxes
    results["gt_bboxes_labels"] = np.concatenate([gt.labels for gt in ground_truths])
    results["gt_ignore_flags"] = np.concatenate([gt.difficult for gt in ground_truths])
    return results


def clip_ground_truth(
    gt: GroundTruth, low: ArrayLike, high: ArrayLike, min_visible: float
) -> GroundTruth:
    """Clip boxes to [low, high]; ignore those below `min_visible` and drop those under 1 pixel."""
    boxes = gt.boxes.clip(np.tile(low, 2), np.tile(high, 2))
    sizes = get_box_sizes(boxes)
    is_truncated = sizes.prod(axis=1) < min_visible * get_box_sizes(gt.boxes).prod(axis=1)
    return GroundTruth(boxes, gt.labels, gt.difficult | is_truncated)[(sizes >= 1).all(axis=1)]
