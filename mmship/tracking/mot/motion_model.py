"""Prediction and measurement update of the track states."""

import numpy as np

from mmship.structures.bbox import Array, Size, cxcywh_to_xyxy, xyxy_to_cxcywh
from mmship.tracking.sot.base import MIN_BOX_SIDE_PIXELS

MEASUREMENT_STD_RATIO = 0.06  # Relative to the box size.
# Rows: unmatched, matched. Variance added per second.
_PROCESS_NOISE = np.array([[3, 3, 2, 2], [1.5, 1.5, 2, 2]])
# Error per pixel of displacement.
_MOTION_NOISE_GAIN = np.array([[0.5, 0.5, 0.2, 0.2], [0.2, 0.2, 0.2, 0.2]])
MAX_STATIONARY_VARIANCE = 4.0
MAX_EDGE_DISAGREEMENT_RATIO = 0.25  # Of the box size.
VELOCITY_WINDOW_SECONDS = 0.06
MEAN_VELOCITY_WINDOW_SECONDS = 0.7
CRUISE_VELOCITY_WINDOW_SECONDS = 4.0
SIZE_VELOCITY_WINDOW_SECONDS = 0.1
VELOCITY_HOLD_SECONDS = 0.3  # After this long without a match, the mean velocity applies.
STATIONARY_SPEED_RATIO = 0.05  # In shorter box sides per second.
EDGE_MARGIN_PIXELS = 2.0


def predict_tracks(tracks: Array, warped_boxes: Array, seconds: float, is_lost: Array) -> None:
    """Apply the prediction step to the xyxy boxes from camera motion compensation.

    Tracks in `is_lost` move by dead reckoning from their last detection, because a template can
    stick to an occluder.
    """
    velocity, boxes_cxcywh = tracks["velocity"], xyxy_to_cxcywh(warped_boxes)
    is_moving, is_missed = (
        ~is_stationary(tracks),
        tracks["time_since_match"] > VELOCITY_HOLD_SECONDS,
    )
    velocity[is_missed] = (tracks["mean_velocity"] * is_moving[:, None])[is_missed]
    tracks["log_size_velocity"] *= np.exp(-seconds / VELOCITY_HOLD_SECONDS)
    factors = np.exp((tracks["log_size_velocity"] * seconds).clip(-0.3, 0.3))
    velocity *= np.sqrt(factors.prod(axis=1, keepdims=True))  # Apparent speed scales with size.
    steps = velocity * seconds
    if (is_reckoned := is_lost & is_moving).any():
        velocity[is_reckoned] = tracks["cruise_velocity"][is_reckoned]
        travel = velocity * (tracks["age"] + seconds - tracks["detection_age"])[:, None]
        steps[is_reckoned] = (tracks["detected_position"] + travel - tracks["position"])[
            is_reckoned
        ]
    tracks["position"] += steps
    tracks["age"] += seconds
    boxes_cxcywh[:, :2] += steps
    boxes_cxcywh[:, 2:] = np.maximum(boxes_cxcywh[:, 2:] * factors, MIN_BOX_SIDE_PIXELS)
    tracks["box_cxcywh"] = boxes_cxcywh


def is_stationary(tracks: Array) -> Array:
    max_speeds = STATIONARY_SPEED_RATIO * tracks["box_cxcywh"][:, 2:].min(axis=1)
    is_slow = np.hypot(*tracks["cruise_velocity"].T) < max_speeds
    return is_slow & (tracks["detection_age"] > 2 * MEAN_VELOCITY_WINDOW_SECONDS)


def get_measurement_std(boxes_cxcywh: Array) -> Array:
    return MEASUREMENT_STD_RATIO * boxes_cxcywh[:, [2, 3, 2, 3]] + 0.3


def predict_variance(tracks: Array, is_matched: Array, seconds: float) -> Array:
    steps = (tracks["velocity"] * seconds / get_measurement_std(tracks["box_cxcywh"])[:, :2])[
        :, [0, 1, 0, 0]
    ]
    index = is_matched.astype(int)
    variance = (
        tracks["variance"]
        + _PROCESS_NOISE[index] * seconds
        + (steps * _MOTION_NOISE_GAIN[index]) ** 2
    )
    return np.where(
        is_stationary(tracks)[:, None], variance.clip(max=MAX_STATIONARY_VARIANCE), variance
    )


def correct_tracks(tracks: Array, indices: Array, boxes: Array, size: Size) -> None:
    """Apply the Kalman measurement update to the tracks at `indices`."""
    boxes_cxcywh, variance = tracks["box_cxcywh"][indices], tracks["variance"][indices]
    innovation = xyxy_to_cxcywh(boxes) - boxes_cxcywh
    # Inflate the variance when the innovation exceeds two standard deviations.
    variance += np.maximum((innovation / get_measurement_std(boxes_cxcywh)) ** 2 - 4, 0)
    tracks["variance"][indices] = gain = variance / (variance + 1)
    tracks["box_cxcywh"][indices] = boxes_cxcywh + gain * innovation
    tracks["at_edge"][indices] = is_touching_edge(boxes, size)


def update_velocity(
    tracks: Array, predicted: Array, is_reliable: Array, seconds: float, size: Size
) -> None:
    """Update the velocities from the displacement relative to `predicted`."""
    boxes_cxcywh, age = tracks["box_cxcywh"], tracks["age"][:, None]
    # Only edges that the frame does not truncate measure motion.
    boxes = cxcywh_to_xyxy(boxes_cxcywh)
    is_free_edge = ~is_touching_edge(boxes, size).reshape(-1, 2, 2)
    edge_errors = (boxes - cxcywh_to_xyxy(predicted)).reshape(-1, 2, 2) * is_free_edge
    innovations = edge_errors.sum(axis=1) / is_free_edge.sum(axis=1).clip(1)
    # A box that jumps between a part and the whole moves only one edge, and the ship not at all.
    low, high = edge_errors.min(axis=1), edge_errors.max(axis=1)
    is_jump = is_free_edge.all(axis=1) & (
        high - low > MAX_EDGE_DISAGREEMENT_RATIO * np.maximum(boxes_cxcywh, predicted)[:, 2:]
    )
    if seconds < VELOCITY_HOLD_SECONDS * 5:
        innovations = np.where(is_jump, np.clip(0, low, high), innovations)
    tracks["position"] += innovations
    span = np.maximum(
        age.clip(max=VELOCITY_WINDOW_SECONDS), tracks["time_since_match"][:, None] + seconds
    )
    tracks["velocity"] += innovations / span
    rate = (
        seconds
        / np.maximum(age.clip(max=MEAN_VELOCITY_WINDOW_SECONDS), seconds)
        * is_reliable[:, None]
    )
    tracks["mean_velocity"] += rate * (tracks["velocity"] - tracks["mean_velocity"])

    log_size_change = np.log(boxes_cxcywh[:, 2:] / predicted[:, 2:]) * is_free_edge.all(axis=1)
    log_size_change += 0.7 * (
        log_size_change.mean(axis=1, keepdims=True) - log_size_change
    )  # Favor a constant aspect ratio.
    tracks["log_size_velocity"] += log_size_change / np.maximum(
        SIZE_VELOCITY_WINDOW_SECONDS, tracks["time_since_detection"][:, None] + seconds
    )


def update_cruise_velocity(tracks: Array, indices: Array) -> None:
    """Average in the displacement of the tracks at `indices` since their previous detection."""
    ages, positions = tracks["age"][indices, None], tracks["position"][indices]
    seconds = ages - tracks["detection_age"][indices, None]
    expected = tracks["detected_position"][indices] + tracks["cruise_velocity"][indices] * seconds
    window = np.maximum(ages.clip(1e-3, CRUISE_VELOCITY_WINDOW_SECONDS), seconds)
    tracks["cruise_velocity"][indices] += (positions - expected) / window
    tracks["detected_position"][indices], tracks["detection_age"][indices] = positions, ages[:, 0]


def is_touching_edge(boxes: Array, size: Size) -> Array:
    return np.hstack(
        [boxes[:, :2] <= EDGE_MARGIN_PIXELS, boxes[:, 2:] >= np.subtract(size, EDGE_MARGIN_PIXELS)]
    )


def clip_tracks_to_frame(tracks: Array, size: Size, is_hidden: Array) -> Array:
    """Clip the boxes, except those in `is_hidden`, and return which tracks remain in the frame.

    A truncated edge stays on the border, so a long ship grows as it enters.
    """
    frame = np.array([0, 0, *size], float)
    boxes = np.where(tracks["at_edge"], frame, cxcywh_to_xyxy(tracks["box_cxcywh"])).clip(
        0, frame[[2, 3, 2, 3]]
    )
    boxes_cxcywh = xyxy_to_cxcywh(boxes)
    is_inside = (boxes_cxcywh[:, 2:] >= MIN_BOX_SIDE_PIXELS).all(axis=1)
    tracks["box_cxcywh"][is_inside & ~is_hidden] = boxes_cxcywh[is_inside & ~is_hidden]
    # A hidden ship may have slowed down, so its prediction waits at the border.
    centers = tracks["box_cxcywh"][is_hidden, :2]
    tracks["box_cxcywh"][is_hidden, :2] = centers.clip(0, size)
    tracks["position"][is_hidden] += centers.clip(0, size) - centers
    return is_inside | is_hidden
