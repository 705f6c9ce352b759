"""Chooses the key frames: those on which the detector and the tracker run."""

import math
from dataclasses import replace

import numpy as np

from mmship.io.video.base import Frame
from mmship.pipeline.motion_detector import MotionDetector
from mmship.structures.bbox import Array, Size, get_box_sizes, xyxy_to_cxcywh
from mmship.structures.instances import Tracks
from mmship.tracking.mot.confirmation import MAX_EVIDENCE_STEP_SECONDS
from mmship.tracking.mot.motion_model import is_touching_edge

MAX_INTERVAL_SECONDS = 1.0
RECHECK_INTERVAL_SECONDS = 0.1
VERIFICATION_WINDOW_SECONDS = 2.0
MAX_INTERVAL_GROWTH_RATIO = 3.0
# Limits per interval, relative to a box's size on the same axis.
MAX_DISPLACEMENT_RATIO = 0.5
MAX_DRIFT_RATIO = 0.1
SPEED_HALF_LIFE_SECONDS = 10.0
DRIFT_HALF_LIFE_SECONDS = 0.5
MIN_MOTION_INTERVAL_SECONDS = 0.2  # If motion needs a shorter interval, every frame is a key frame.
MIN_DRIFT_WINDOW_SECONDS = 0.25
BOX_JITTER_RATIO = 0.1
MIN_DENSE_KEY_FRAMES = 4
TIME_TOLERANCE_SECONDS = 1e-6
_NO_TRACKS = Tracks(np.empty(0, int), np.empty((0, 4)), np.empty(0, int), np.empty(0))


class DetectionScheduler:
    """Adapts the key frame interval to the tracks, the camera's motion and new motion.

    Decisions depend only on frames and tracks, never on processing time, so a file gives the same
    result on every run.

    Args:
        include_mask: (H, W) bool. Motion outside it triggers no key frame.

    Attributes:
        is_dense: Whether the next frames will probably all be key frames.
    """

    def __init__(self, size: Size, include_mask: Array | None = None) -> None:
        self.is_dense = False
        self._size = size
        self._motion_detector = MotionDetector(size, include_mask)
        self._tracks = _NO_TRACKS
        self._edge_velocities: Array = _NO_TRACKS.boxes
        self._key_time = -math.inf
        self._interval_seconds = 0.0
        self._peak_speed = 0.0  # In box sizes per second.
        self._drift = DriftEstimator(size)
        self._consecutive_key_count = 0
        self._first_times: dict[int, float] = {}  # Of the unverified tracks, by id.

    def is_key_frame(self, frame: Frame) -> bool:
        elapsed = frame.time - self._key_time
        is_due = not 0 < elapsed < self._interval_seconds - TIME_TOLERANCE_SECONDS
        return is_due or self._motion_detector.has_new_motion(frame)

    def update(self, frame: Frame, tracks: Tracks) -> None:
        """Choose the next interval from a key frame's `tracks`."""
        self._first_times = {
            track_id: self._first_times.get(track_id, frame.time)
            for track_id in tracks.ids[~tracks.is_verified].tolist()
        }
        if 0 < (elapsed := frame.time - self._key_time) < math.inf:
            self._drift.update(tracks, elapsed)
            self._interval_seconds = self._choose_interval(tracks, frame.time, elapsed)
        self._tracks, self._key_time = tracks, frame.time
        self._consecutive_key_count += 1
        is_next_frame_due = self._interval_seconds <= elapsed + TIME_TOLERANCE_SECONDS
        self.is_dense = is_next_frame_due and self._consecutive_key_count >= MIN_DENSE_KEY_FRAMES

        self._edge_velocities = _compute_edge_velocities(tracks, self._size)
        start, end = tracks.boxes, tracks.boxes + self._edge_velocities * self._interval_seconds
        swept_boxes = np.hstack([np.minimum(start, end)[:, :2], np.maximum(start, end)[:, 2:]])
        self._motion_detector.set_reference(frame, swept_boxes)

    def skip_frame(self, frame: Frame) -> Tracks:
        """Return the last key frame's tracks, extrapolated at constant velocity."""
        self._consecutive_key_count, self.is_dense = 0, False
        seconds = min(frame.time - self._key_time, MAX_INTERVAL_SECONDS)
        boxes = (self._tracks.boxes + self._edge_velocities * seconds).clip(0, self._size * 2)
        is_empty = (get_box_sizes(boxes) < 1).any(axis=1)
        boxes[is_empty] = self._tracks.boxes[is_empty]
        return replace(self._tracks, boxes=boxes, is_detected=np.zeros(len(boxes), bool))

    def _choose_interval(self, tracks: Tracks, time: float, elapsed: float) -> float:
        speeds = np.abs(tracks.velocities) / get_box_sizes(tracks.boxes).clip(1)
        # The next ship is probably as fast as the recent ones.
        decayed_speed = self._peak_speed * 0.5 ** (elapsed / SPEED_HALF_LIFE_SECONDS)
        self._peak_speed = speeds[tracks.is_verified].max(initial=decayed_speed)
        speed = speeds.max(initial=self._peak_speed)
        motion_rate = max(speed / MAX_DISPLACEMENT_RATIO, self._drift.rate / MAX_DRIFT_RATIO)
        if motion_rate * MIN_MOTION_INTERVAL_SECONDS > 1:
            return 0.0
        key_frame_rate = max(
            1 / MAX_INTERVAL_SECONDS,
            1 / (MAX_INTERVAL_GROWTH_RATIO * max(elapsed, self._interval_seconds)),
            motion_rate,
        )
        # A new track needs confirmation and a velocity estimate, and a miss needs a retry.
        previous = self._tracks
        has_new_track = not np.isin(tracks.ids, previous.ids).all()
        has_miss = not np.isin(
            previous.ids[previous.is_detected], tracks.ids[tracks.is_detected]
        ).all()
        if tracks.has_tentative_tracks or has_new_track or has_miss:
            key_frame_rate = max(key_frame_rate, 1 / RECHECK_INTERVAL_SECONDS)
        # Fewer detections than this would delay verification.
        if time - max(self._first_times.values(), default=-math.inf) < VERIFICATION_WINDOW_SECONDS:
            key_frame_rate = max(key_frame_rate, 1 / MAX_EVIDENCE_STEP_SECONDS)
        return float(1 / key_frame_rate)


class DriftEstimator:
    """Measures the image motion that constant-velocity extrapolation misses.

    Attributes:
        rate: The recent peak, in box sizes per second.
    """

    def __init__(self, size: Size) -> None:
        self.rate = 0.0
        self._size = size
        self._anchor, self._anchor_age = _NO_TRACKS, 0.0
        self._established_ids: Array = _NO_TRACKS.ids  # Those with a velocity at the anchor.

    def update(self, tracks: Tracks, elapsed: float) -> None:
        camera_rate = tracks.camera_speed / get_box_sizes(tracks.boxes).clip(1).min(initial=np.inf)
        self.rate = max(self.rate * 0.5 ** (elapsed / DRIFT_HALF_LIFE_SECONDS), camera_rate)
        # Over open water the camera's motion cannot be measured, but it displaces every box.
        self._anchor_age += elapsed
        if self._anchor_age >= MIN_DRIFT_WINDOW_SECONDS:
            excess_error = self._measure_prediction_error(tracks) - BOX_JITTER_RATIO
            self.rate = max(self.rate, excess_error / self._anchor_age)
            self._established_ids = self._anchor.ids
            self._anchor, self._anchor_age = tracks, 0.0

    def _measure_prediction_error(self, tracks: Tracks) -> float:
        """Return the median center error of the boxes extrapolated from the anchor."""
        ids, previous, current = np.intersect1d(self._anchor.ids, tracks.ids, return_indices=True)
        shifts = _compute_edge_velocities(self._anchor, self._size) * self._anchor_age
        predicted = (self._anchor.boxes + shifts).clip(0, self._size * 2)[previous]
        predicted, actual = xyxy_to_cxcywh(predicted), xyxy_to_cxcywh(tracks.boxes[current])
        errors = (np.abs(predicted - actual)[:, :2] / actual[:, 2:].clip(1)).max(axis=1)
        errors = errors[np.isin(ids, self._established_ids)]
        return float(np.median(errors)) if len(errors) else 0.0


def _compute_edge_velocities(tracks: Tracks, size: Size) -> Array:
    """Return (N, 4) pixels per second. An edge that the frame truncates stays on the border."""
    return np.tile(tracks.velocities, 2) * ~is_touching_edge(tracks.boxes, size)
