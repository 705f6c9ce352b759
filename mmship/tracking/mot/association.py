"""Class-agnostic association of detections with tracks."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from mmship.structures.bbox import (
    Array,
    compute_iof,
    compute_iou,
    compute_wh_iou,
    cxcywh_to_xyxy,
    get_box_sizes,
    xyxy_to_cxcywh,
)
from mmship.tracking.mot import motion_model
from mmship.tracking.mot.config import TrackerConfig
from mmship.tracking.mot.occlusion import MIN_PART_IOF

LOST_AFTER_SECONDS = 0.15
BUFFER_STD_COUNT = 5
MIN_BUFFER_PIXELS = 8
NEW_TRACK_BUFFER_LENGTHS = 2
PRIORITY_BONUS = 0.15  # For an active track, a confirmed track and a high-score detection.
SIZE_IOU_THRESHOLD = 0.6
TEMPLATE_REJECTION_MARGIN = 0.03
PART_AFFINITY = 0.5
TIME_LAPSE_SECONDS = 1.5  # Frames this far apart are associated by color too.
NEW_TRACK_LENGTHS_PER_SECOND = 1.3
MAX_COLOR_DISTANCE = 20.0
COLOR_AFFINITY_WEIGHT = 0.3


@dataclass(frozen=True, slots=True)
class Matches:
    track_indices: Array
    detection_indices: Array
    rejected_template_indices: Array  # Tracks whose prediction fits better than their template.


def associate_detections(
    image: Array,
    tracks: Array,
    template_boxes: Array,
    boxes: Array,
    is_low_score: Array,
    is_eligible: Array,
    seconds: float,
    config: TrackerConfig,
) -> Matches:
    """Assign xyxy `boxes` to the tracks in `is_eligible` by buffered IoU."""
    # Buffer both boxes by the track's uncertainty, so that small, fast or lost ships overlap.
    variance = motion_model.predict_variance(tracks, np.zeros(len(tracks), bool), seconds)
    box_buffer = (
        BUFFER_STD_COUNT * np.sqrt(variance) * motion_model.get_measurement_std(template_boxes)
    )[:, :2] + MIN_BUFFER_PIXELS
    # A new track has no velocity estimate yet.
    is_time_lapse, is_new = seconds > TIME_LAPSE_SECONDS, tracks["detection_age"] == 0
    lengths = max(NEW_TRACK_BUFFER_LENGTHS, NEW_TRACK_LENGTHS_PER_SECOND * min(seconds, 5))
    is_new &= tracks["age"] <= seconds
    box_buffer += template_boxes[:, 2:] * (lengths, min(seconds / 2, 2)) * is_new[:, None]
    box_buffer = np.hstack([-box_buffer, box_buffer])[:, None] / 2
    expected = cxcywh_to_xyxy(np.array([template_boxes, tracks["box_cxcywh"]]))[:, :, None]
    template_iou, prediction_iou = compute_iou(expected + box_buffer, boxes + box_buffer)
    iou = np.maximum(template_iou, prediction_iou)
    is_template_rejected = template_iou < iou - TEMPLATE_REJECTION_MARGIN
    # The buffer hides size differences, so penalize them unless the frame truncates the box.
    size_similarity = (
        compute_wh_iou(template_boxes[:, None, 2:], get_box_sizes(boxes)) / SIZE_IOU_THRESHOLD
    )
    iou *= np.where(tracks["at_edge"].any(axis=1)[:, None], 1, size_similarity.clip(max=1))
    if tracks["is_partial"].any():
        iof = compute_iof(boxes, expected[1]) * tracks["is_partial"][:, None]
        iou = np.maximum(iou, PART_AFFINITY * iof * (iof > MIN_PART_IOF))
    iou *= is_eligible[:, None]

    is_lost, is_tentative = (
        (tracks["time_since_match"] > LOST_AFTER_SECONDS)[:, None],
        (tracks["id"] == 0)[:, None],
    )
    is_strict = is_low_score | is_lost & motion_model.is_stationary(tracks)[:, None]
    is_allowed = (
        iou >= np.where(is_strict, config.strict_match_iou_threshold, config.match_iou_threshold)
    ) & ~((is_lost | is_tentative) & is_low_score)
    affinity = (iou + PRIORITY_BONUS * (3 - is_lost - is_tentative - is_low_score)) * is_allowed

    if is_time_lapse and config.appearance_matching:
        for row, column in np.argwhere(is_allowed).tolist():
            gallery = tracks["appearance"][row]
            alignment = gallery.align_full(image, xyxy_to_cxcywh(boxes[column]))
            similarity = 1 - gallery.compute_color_distance(image, alignment) / MAX_COLOR_DISTANCE
            is_allowed[row, column] = similarity > 0 or tracks["is_partial"][row]
            affinity[row, column] += COLOR_AFFINITY_WEIGHT * max(similarity, 0)
        affinity *= is_allowed
    indices, detection_indices = linear_sum_assignment(affinity, maximize=True)
    is_valid = is_allowed[indices, detection_indices]
    indices, detection_indices = indices[is_valid], detection_indices[is_valid]
    return Matches(
        indices, detection_indices, indices[is_template_rejected[indices, detection_indices]]
    )
