"""IoU, GIoU and DIoU (Ren et al., Eq. 4 to 6)."""

import torch
from torch import Tensor

OVERLAP_MEASURES = ("iou", "giou", "diou")
_EPS = 1e-9


def compute_bbox_overlaps(bboxes1: Tensor, bboxes2: Tensor, measure: str = "iou") -> Tensor:
    """Return the IoU, GIoU or DIoU of two broadcastable sets of xyxy boxes (..., 4)."""
    (low1, high1), (low2, high2) = bboxes1.split(2, dim=-1), bboxes2.split(2, dim=-1)
    intersection = _compute_area(
        (torch.minimum(high1, high2) - torch.maximum(low1, low2)).clamp(min=0)
    )
    union = _compute_area(high1 - low1) + _compute_area(high2 - low2) - intersection
    iou = intersection / (union + _EPS)
    if measure == "iou":
        return iou
    enclosing_size = torch.maximum(high1, high2) - torch.minimum(low1, low2)
    if measure == "giou":
        return iou - (_compute_area(enclosing_size) - union) / (
            _compute_area(enclosing_size) + _EPS
        )
    center_offset = (low1 + high1 - low2 - high2) / 2
    return iou - _compute_squared_norm(center_offset) / (
        _compute_squared_norm(enclosing_size) + _EPS
    )


def _compute_area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]


def _compute_squared_norm(vectors: Tensor) -> Tensor:
    return vectors[..., 0] ** 2 + vectors[..., 1] ** 2
