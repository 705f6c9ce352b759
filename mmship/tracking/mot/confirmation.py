"""When a track gets an id (confirmation), and when it counts as a ship (verification)."""

from typing import Any

import numpy as np

from mmship.structures.bbox import Array, compute_iof, compute_iou, cxcywh_to_xyxy
from mmship.tracking.mot.config import TrackerConfig
from mmship.tracking.mot.motion_model import CRUISE_VELOCITY_WINDOW_SECONDS, is_stationary

MIN_NESTED_IOF = 0.75
MAX_NESTED_AREA_RATIO = 0.8
MIN_TAKEOVER_AREA_RATIO = 0.05
MIN_GROUP_AREA_RATIO = 0.5
SAME_HULL_IOU = 0.45
WATERLINE_TOLERANCE_RATIO = 0.2  # Of the lower box's height.
INDEPENDENT_MOTION_RATIO = 0.75  # Of the nested box's size.
INDEPENDENT_SPEED_RATIO = 0.5
OVERLAP_CONFIRM_SECONDS = 1.0

MIN_SCORE_MARGIN = 0.1  # Of the range from `min_score` to 1.
MIN_EVIDENCE_RATE = -0.15
MAX_EVIDENCE_STEP_SECONDS = 1.0
FIRST_EVIDENCE_STEP_SECONDS = 0.04
STARTUP_EVIDENCE_RATE = 0.3
MIN_TRANSIT_SECONDS = 2.0
MIN_TRANSIT_RATIOS = np.array([0.75, 1.5])  # Of the width and height.


def confirm_tracks(tracks: Array, is_ready: Array, last_id: int, config: TrackerConfig) -> int:
    """Give ids to the tentative tracks in `is_ready` that are separate ships. Return the last id.

    A box on another track's hull stays tentative. A box around a track that moves with it takes
    over that track's id, since the earlier box was a part of the same ship.
    """
    indices = np.flatnonzero(is_ready & (tracks["id"] == 0))
    if not len(indices):
        return last_id
    boxes, sizes = cxcywh_to_xyxy(tracks["box_cxcywh"]), tracks["box_cxcywh"][:, 2:]
    areas = sizes.prod(axis=1)
    is_recent = tracks["time_since_detection"] <= config.max_coast_seconds
    is_visible = is_recent & ((tracks["time_since_match"] == 0) | tracks["is_partial"])
    # Containers go first, so that their parts are recognized in the same frame.
    is_nested = (compute_iof(boxes[indices, None], boxes[indices]) > MIN_NESTED_IOF) & (
        areas[indices, None] < MAX_NESTED_AREA_RATIO * areas[indices]
    )
    for index in indices[np.argsort(is_nested.any(axis=1), kind="stable")]:
        box, track, is_other = boxes[index], tracks[index], is_visible & (tracks["id"] > 0)
        waterline_offsets = (box[3] - boxes[:, 3]) / np.minimum(sizes[index, 1], sizes[:, 1])
        is_comoving = _find_comoving_tracks(track, tracks)
        is_container = is_other & (compute_iof(box, boxes) > MIN_NESTED_IOF)
        is_container &= waterline_offsets < WATERLINE_TOLERANCE_RATIO
        is_part = is_other & (compute_iof(boxes, box) > MIN_NESTED_IOF) & is_comoving
        is_part &= (waterline_offsets > -WATERLINE_TOLERANCE_RATIO) & ~is_container
        is_part &= areas > MIN_TAKEOVER_AREA_RATIO * areas[index]
        iou = compute_iou(box, boxes) * (is_other & ~is_part)
        is_duplicate = (iou > SAME_HULL_IOU) & (abs(waterline_offsets) < WATERLINE_TOLERANCE_RATIO)
        is_group = is_part.sum() > 1 and areas[is_part].sum() > MIN_GROUP_AREA_RATIO * areas[index]
        # The motion of a truncated or occluded box says little about its parts.
        is_cut = tracks["is_partial"] | tracks["at_edge"].any(axis=1) & ~is_stationary(tracks)
        track["is_nested"] = (is_container & (is_comoving | is_cut)).any()
        if track["is_nested"] or is_duplicate.any():
            continue
        is_overlapping = is_part.any() or (iou > config.duplicate_overlap_threshold).any()
        if is_group or (is_overlapping and track["age"] < OVERLAP_CONFIRM_SECONDS):
            continue
        if is_part.sum() == 1:
            part = tracks[is_part.argmax()]
            track["id"], part["id"] = part["id"], 0
            track["is_verified"], part["is_verified"] = part["is_verified"], False
        else:
            track["id"] = last_id = last_id + 1
    return last_id


def _find_comoving_tracks(track: Any, tracks: Array) -> Array:
    """Return which `tracks` have not moved measurably relative to one track record."""
    differences = np.abs(track["cruise_velocity"] - tracks["cruise_velocity"])
    distances = differences * min(track["age"], CRUISE_VELOCITY_WINDOW_SECONDS)
    sizes = np.minimum(track["box_cxcywh"][2:], tracks["box_cxcywh"][:, 2:])
    speeds = np.hypot(*tracks["cruise_velocity"].T)
    is_similar = np.hypot(*differences.T) < INDEPENDENT_SPEED_RATIO * speeds
    return is_similar | (distances < INDEPENDENT_MOTION_RATIO * sizes).all(axis=1)


def verify_tracks(
    tracks: Array, min_score: float, step_seconds: float, run_seconds: float, config: TrackerConfig
) -> None:
    """Update `is_verified` after a frame on which the detector ran.

    A ship either scores well above `min_score` for a while, or travels for longer than a wave
    lasts. Shore structures near `min_score` do neither.
    """
    is_detected = tracks["time_since_detection"] == 0
    margins = 1 - (1 - tracks["score"]) / max(1 - min_score, 1e-6) - MIN_SCORE_MARGIN
    rates = np.where(is_detected, margins.clip(MIN_EVIDENCE_RATE), MIN_EVIDENCE_RATE)
    steps = tracks["age"].clip(FIRST_EVIDENCE_STEP_SECONDS, MAX_EVIDENCE_STEP_SECONDS)
    evidence = tracks["evidence"] + rates * steps.clip(max=step_seconds)
    tracks["evidence"] = evidence.clip(-config.verification_seconds)
    # A video may be shorter than the verification time.
    has_evidence = evidence >= min(config.verification_seconds, STARTUP_EVIDENCE_RATE * run_seconds)
    # Waves can bias the camera motion estimate, so the box must also have moved in the frame.
    centers, sizes = np.hsplit(tracks["box_cxcywh"], 2)
    distances = np.minimum(abs(tracks["position"]), abs(centers - tracks["initial_center"])) / sizes
    is_in_transit = (distances > MIN_TRANSIT_RATIOS).any(axis=1)
    is_in_transit &= (tracks["age"] >= MIN_TRANSIT_SECONDS) & (
        tracks["score_sum"] >= config.confirm_score_sum_ratio * min_score
    )
    is_emerging = tracks["is_emerging"] & (tracks["age"] < config.lost_timeout_seconds)
    is_candidate = is_detected & (tracks["id"] > 0)
    tracks["is_verified"] |= is_candidate & (has_evidence & ~is_emerging | is_in_transit)
