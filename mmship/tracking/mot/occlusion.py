"""Partial occlusion: a detection of a part of a ship must not shrink or move the ship's box."""

from typing import Any

import numpy as np

from mmship.structures.bbox import Array, Size, compute_iof, cxcywh_to_xyxy, xyxy_to_cxcywh
from mmship.tracking.mot.config import TrackerConfig
from mmship.tracking.mot.motion_model import is_touching_edge

MAX_PARTIAL_SIZE_RATIOS = np.array([0.85, 0.7])  # Of the stored width and height.
MIN_OCCLUDED_WIDTH_PIXELS = 20  # A smaller ship has too few pixels to align a part.
MIN_PART_CORRELATION = 0.6
MAX_PART_RESIDUAL_RATIO = 0.7  # Of the residual as a rescaled whole.
MIN_PART_IOF = 0.7
MIN_VISIBLE_RATIO = 0.3  # Of the width.
VISIBLE_RANGE_TOLERANCE = 0.1
RELEASE_DISTANCE_RATIO = 0.4  # Of the width.
NEARER_MARGIN_RATIO = 0.2  # Of the height.
GALLERY_INTERVAL_SECONDS = 0.2
MAX_GALLERY_AGE_SECONDS = 20.0
GALLERY_DISTANCE_RATIO = 0.5  # Of the width.


def find_overlapped_tracks(tracks: Array, config: TrackerConfig) -> Array:
    """Return which tracks a nearer track overlaps. A lower bottom edge is nearer."""
    boxes = cxcywh_to_xyxy(tracks["box_cxcywh"])
    is_visible = (tracks["time_since_detection"] <= config.max_coast_seconds) & (tracks["id"] > 0)
    waterlines = boxes[:, 3] - NEARER_MARGIN_RATIO * tracks["box_cxcywh"][:, 3]
    iof = compute_iof(boxes[:, None], boxes) * is_visible * (boxes[:, 3] > waterlines[:, None])
    np.fill_diagonal(iof, 0)
    return iof.max(axis=1, initial=0) > config.occlusion_overlap_threshold


def crop_to_visible(boxes: Array, occluders: Array) -> Array:
    """Cut off the end of each xyxy box that a nearer one in `occluders` covers."""
    boxes = boxes.copy()
    for box in boxes:
        width, height = box[2:] - box[:2]
        is_nearer = occluders[:, 3] > box[3] - NEARER_MARGIN_RATIO * height
        for left, _, right, _ in occluders[is_nearer & (occluders[:, 1] < box[3] - height / 2)]:
            if left <= box[0] < right < box[2] - MIN_VISIBLE_RATIO * width:
                box[0] = right
            elif right >= box[2] > left > box[0] + MIN_VISIBLE_RATIO * width:
                box[2] = left
    return boxes


def complete_detection(
    image: Array, track: Any, box: Array, is_overlapped: bool, size: Size, config: TrackerConfig
) -> Array:
    """Return the whole ship's xyxy box, given the detection `box` of one track record.

    A detection that is smaller than the stored ship is either a part of it, or all of it after a
    turn or at a greater distance. The gallery tells which. Updates the track's `is_partial`.
    """
    gallery, detection = track["appearance"], xyxy_to_cxcywh(box)
    was_partial, track["is_partial"] = bool(track["is_partial"]), False
    if (
        (detection[2:] >= MAX_PARTIAL_SIZE_RATIOS * gallery.box_size).all()
        or gallery.box_size[0] < MIN_OCCLUDED_WIDTH_PIXELS
        or is_touching_edge(box[None], size).any()
    ):
        return box
    predicted = np.concatenate([track["box_cxcywh"][:2], gallery.box_size])
    part = gallery.align_part(image, detection, predicted[:2])
    full_correlation = gallery.align_full(image, detection).correlation
    residual_ratio = (1.01 - part.correlation) / (1.01 - full_correlation)
    is_aligned = part.correlation >= MIN_PART_CORRELATION
    if is_aligned and residual_ratio < (1 if was_partial else MAX_PART_RESIDUAL_RATIO):
        full_box = cxcywh_to_xyxy(part.box_cxcywh)
    elif was_partial and full_correlation < MIN_PART_CORRELATION:
        # The visible part is too small to align. Move the box just enough to contain it.
        full_box = cxcywh_to_xyxy(predicted)
        shift = (box[:2] - full_box[:2]).clip(max=0) + (box[2:] - full_box[2:]).clip(0)
        full_box += np.tile(shift, 2)
    else:
        if not is_overlapped and (residual_ratio > 1 or not is_aligned):
            gallery.is_stale = True
        return box

    visible_range = (box[::2] - full_box[0]) / gallery.box_size[0]
    range_change = np.abs(visible_range - track["visible_range"]).max()
    if not was_partial or range_change > VISIBLE_RANGE_TOLERANCE or is_overlapped:
        track["visible_range"], track["visible_range_age"] = visible_range, track["age"]
        track["visible_range_position"] = track["position"]
    # An occluder's edge does not travel with the ship. If this one does, the old box was too large.
    distance = np.hypot(*track["position"] - track["visible_range_position"])
    if (
        distance > RELEASE_DISTANCE_RATIO * gallery.box_size[0]
        or track["age"] - track["visible_range_age"] > config.lost_timeout_seconds
    ):
        gallery.is_stale = True
        return box
    track["is_partial"] = True
    return full_box


def claim_parts(
    image: Array, tracks: Array, assignment: Array, boxes: Array, size: Size, config: TrackerConfig
) -> None:
    """Give an undetected ship the detection of a tentative track that is one of its parts.

    Updates each track's detection index in `assignment`, and its xyxy measurement in `boxes`.
    """
    for index in np.flatnonzero((tracks["id"] == 0) & (assignment >= 0)):
        is_host = (tracks["id"] > 0) & (assignment < 0)
        is_host &= tracks["time_since_detection"] <= config.max_coast_seconds
        is_host &= tracks["is_partial"] | tracks["is_nested"][index]
        iof = compute_iof(boxes[index], cxcywh_to_xyxy(tracks["box_cxcywh"])) * is_host
        if iof.max() > MIN_PART_IOF:
            host = tracks[host_index := iof.argmax()]
            was_partial, was_stale = bool(host["is_partial"]), host["appearance"].is_stale
            box = complete_detection(image, host, boxes[index], False, size, config)
            if was_partial or host["is_partial"]:
                assignment[host_index], assignment[index] = assignment[index], -1
                boxes[host_index] = box
            else:
                host["appearance"].is_stale = was_stale


def set_partial(track: Any, is_partial: bool) -> None:
    """Restart the occlusion state of a re-identified track record."""
    track["is_partial"], track["visible_range"] = is_partial, np.inf
    track["appearance"].is_stale = False


def update_gallery(image: Array, track: Any, time: float) -> None:
    """Store a patch of an unoccluded track record, unless it may be sliding behind something."""
    gallery, box = track["appearance"], track["box_cxcywh"]
    elapsed_seconds = abs(time - gallery.time)
    if elapsed_seconds < GALLERY_INTERVAL_SECONDS and not gallery.is_stale:
        return
    distance = np.hypot(*track["position"] - track["gallery_position"])
    if (
        gallery.is_stale
        or box[2] >= gallery.box_size[0]
        or distance > GALLERY_DISTANCE_RATIO * gallery.box_size[0]
        or elapsed_seconds > MAX_GALLERY_AGE_SECONDS
    ):
        gallery.add_patch(image, box, time)
        track["gallery_position"] = track["position"]
