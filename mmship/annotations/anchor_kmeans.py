"""Anchor sizes by k-means with the distance 1 - IoU (Ren et al., Eq. 2 and 3)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmship.annotations.sample import ImageAnnotation
from mmship.structures.bbox import Array, Size, compute_wh_iou, get_box_sizes

ANCHOR_INPUT_SIZE = (416, 416)  # YOLOv2 clusters on a 13 by 13 grid of 32-pixel cells.
RESTART_COUNT = 10
MAX_ITERATIONS = 100
MAX_SAMPLE_SIZE = 10_000  # A larger sample does not improve the centers.


@dataclass(frozen=True, slots=True)
class Anchors:
    """Anchor (width, height) in input pixels, by ascending area, and the mean best IoU."""

    sizes: list[tuple[float, float]]
    mean_iou: float


def get_scaled_box_sizes(annotations: Sequence[ImageAnnotation], input_size: Size) -> Array:
    """Return the (N, 2) box sizes in pixels after stretching each image to `input_size`."""
    scaled = [
        get_box_sizes(annotation.boxes[~annotation.difficult]) / annotation.size
        for annotation in annotations
    ]
    return np.concatenate(scaled) * input_size


def cluster_anchors(box_sizes: Array, count: int, seed: int = 0) -> Anchors:
    """Return the best of several k-means++ runs. Anchors repeat if distinct sizes are too few."""
    rng = np.random.default_rng(seed)
    sample = (
        rng.choice(box_sizes, MAX_SAMPLE_SIZE, replace=False)
        if len(box_sizes) > MAX_SAMPLE_SIZE
        else box_sizes
    )
    candidates = [
        _refine_centers(sample, _initialize_centers(sample, count, rng))
        for _ in range(RESTART_COUNT)
    ]
    best = max(candidates, key=lambda centers: _compute_best_iou(sample, centers).mean())
    best = best[np.argsort(best.prod(axis=1))].round(1).clip(0.1)
    return Anchors(
        [(w, h) for w, h in best.tolist()], float(_compute_best_iou(box_sizes, best).mean())
    )


def _compute_best_iou(box_sizes: Array, centers: Array) -> Array:
    return compute_wh_iou(centers[:, None], box_sizes).max(axis=0)


def _initialize_centers(box_sizes: Array, count: int, rng: np.random.Generator) -> Array:
    centers = rng.choice(box_sizes, 1)
    while len(centers) < count:
        weights = (1 - _compute_best_iou(box_sizes, centers)) ** 2 + 1e-12
        centers = np.vstack([centers, rng.choice(box_sizes, p=weights / weights.sum())])
    return centers


def _refine_centers(box_sizes: Array, centers: Array) -> Array:
    for _ in range(MAX_ITERATIONS):
        nearest = compute_wh_iou(centers[:, None], box_sizes).argmax(axis=0)
        members = nearest == np.arange(len(centers))[:, None]
        counts = members.sum(axis=1, keepdims=True)
        updated_centers = np.where(counts, members @ box_sizes / counts.clip(1), centers)
        if np.allclose(updated_centers, centers):
            break
        centers = updated_centers
    return centers
