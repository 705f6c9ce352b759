"""Box geometry. A box is (x1, y1, x2, y2) in pixels, from 0 at the image's top left corner.

Boxes are (..., 4) arrays that broadcast: `compute_iou(a[:, None], b)` compares all pairs.
"""

import numpy as np
from numpy.typing import NDArray

type Array = NDArray
type Size = tuple[int, int]  # width, height


def get_box_sizes(boxes: Array) -> Array:
    return boxes[..., 2:] - boxes[..., :2]


def xywh_to_xyxy(boxes: Array) -> Array:
    """Convert from the (x, y, width, height) of tracking files."""
    return np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], axis=-1)


def xyxy_to_cxcywh(boxes: Array) -> Array:
    """Convert to (center x, center y, width, height)."""
    return np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, get_box_sizes(boxes)], axis=-1)


def cxcywh_to_xyxy(boxes: Array) -> Array:
    centers, half_sizes = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1)


def compute_iof(a: Array, b: Array) -> Array:
    """Return the intersection over the area of `a`."""
    return _compute_intersection_sizes(a, b).prod(axis=-1) / np.maximum(
        get_box_sizes(a).prod(axis=-1), 1e-12
    )


def compute_iou(a: Array, b: Array) -> Array:
    """Return the intersection over union, which is 0 for a box with no area."""
    return _compute_iou_from_sizes(
        _compute_intersection_sizes(a, b), get_box_sizes(a), get_box_sizes(b)
    )


def compute_wh_iou(a: Array, b: Array) -> Array:
    """Return the IoU of (width, height) pairs with a common center."""
    return _compute_iou_from_sizes(np.minimum(a, b), a, b)


def _compute_intersection_sizes(a: Array, b: Array) -> Array:
    sizes = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    return np.maximum(sizes, 0)


def _compute_iou_from_sizes(intersection: Array, a: Array, b: Array) -> Array:
    intersection, a, b = (sizes[..., 0] * sizes[..., 1] for sizes in (intersection, a, b))
    return intersection / np.maximum(a + b - intersection, 1e-12)
