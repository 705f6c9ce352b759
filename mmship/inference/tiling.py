"""Tiled inference, for ships that downscaling a large frame would make too small."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from mmship.inference.postprocess import apply_nms
from mmship.structures.bbox import Array, Size, compute_iou, get_box_sizes
from mmship.structures.instances import Detections

TILE_OVERLAP_PIXELS = 128  # A ship up to this size is fully inside some tile.
EDGE_MARGIN_PIXELS = 4  # A box this close to an inner tile edge is truncated.
TILE_MERGE_IOU = 0.25  # Low, because boxes of a small ship from two tiles overlap little.
DUPLICATE_IOU = 0.55  # Above this, boxes are duplicates even if the matching left both.


def detect_tiled(
    detect_batch: Callable[[Sequence[Array]], list[Detections]], image: Array, tile_size: Size
) -> Detections:
    """Detect in overlapping full-resolution tiles, and in the full frame for large ships."""
    image_size = np.array(image.shape[1::-1])
    if (image_size <= tile_size).all():
        return detect_batch([image])[0]
    overlap = min(TILE_OVERLAP_PIXELS, min(tile_size) // 2)
    offsets = (_compute_offsets(image_size[axis], tile_size[axis], overlap) for axis in range(2))
    origins = list(product(*offsets))
    tiles = [image[y : y + tile_size[1], x : x + tile_size[0]] for x, y in origins]
    full_frame, *tile_results = detect_batch([image, *tiles])
    views = [full_frame[get_box_sizes(full_frame.boxes).max(axis=1) > overlap / 2]]
    for origin, detections in zip(origins, tile_results, strict=True):
        low, high = np.array(origin), np.add(origin, tile_size)
        boxes = detections.boxes + np.tile(low, 2)
        is_truncated = (low > 0) & (boxes[:, :2] < low + EDGE_MARGIN_PIXELS)
        is_truncated |= (high < image_size) & (boxes[:, 2:] > high - EDGE_MARGIN_PIXELS)
        views.append(replace(detections, boxes=boxes)[~is_truncated.any(axis=1)])
    return _merge_views(views)


def _compute_offsets(image_length: int, tile_length: int, overlap: int) -> list[int]:
    """Return evenly spaced tile offsets along one axis, at least `overlap` pixels overlapping."""
    last_offset = max(image_length - tile_length, 0)
    tile_count = math.ceil(last_offset / (tile_length - overlap)) + 1
    return np.linspace(0, last_offset, tile_count).astype(int).tolist()


def _merge_views(views: Sequence[Detections]) -> Detections:
    """Apply NMS across views, in which a box suppresses only its best match in each other view.

    Each view has already had NMS, so two of its boxes are different ships even if they overlap.
    """
    scores = np.concatenate([view.scores for view in views])
    order = np.argsort(-scores, kind="stable")
    boxes = np.vstack([view.boxes for view in views])[order]
    labels = np.concatenate([view.labels for view in views])[order]
    view_indices = np.repeat(np.arange(len(views)), [len(view.scores) for view in views])[order]
    is_kept = np.ones(len(boxes), bool)
    for index, box in enumerate(boxes):
        if not is_kept[index]:
            continue
        is_candidate = is_kept & (labels == labels[index]) & (view_indices != view_indices[index])
        is_candidate[:index] = False
        indices = np.flatnonzero(is_candidate & (boxes[:, 0] < box[2]) & (boxes[:, 2] > box[0]))
        ious = compute_iou(box, boxes[indices])
        matches = indices[np.argsort(-ious)[: np.count_nonzero(ious > TILE_MERGE_IOU)]]
        _, best_per_view = np.unique(view_indices[matches], return_index=True)
        is_kept[matches[best_per_view]] = False
    return apply_nms(Detections(boxes, labels, scores[order])[is_kept], DUPLICATE_IOU)
