"""Per-image ground truth, detections and tracks, with (x1, y1, x2, y2) boxes in pixels."""

from dataclasses import dataclass, field

import numpy as np

from mmship.structures.bbox import Array


@dataclass(frozen=True, slots=True)
class GroundTruth:
    """The annotated boxes of one image. Evaluation ignores the `difficult` ones."""

    boxes: Array
    labels: Array
    difficult: Array

    def __getitem__(self, index: Array) -> "GroundTruth":
        return GroundTruth(self.boxes[index], self.labels[index], self.difficult[index])


@dataclass(frozen=True, slots=True)
class Detections:
    """The detections of one image. `labels` index the detector's classes."""

    boxes: Array
    labels: Array
    scores: Array

    def __getitem__(self, index: Array | slice) -> "Detections":
        return Detections(self.boxes[index], self.labels[index], self.scores[index])

    def filter_by_score(self, min_score: float) -> "Detections":
        return self[self.scores >= min_score]


@dataclass(frozen=True, slots=True)
class Tracks:
    """The visible tracks of one frame. `labels` are score-weighted votes over time.

    Attributes:
        velocities: (N, 2) in pixels per second, relative to the background. By default 0.
        is_detected: (N,) False where a box is from template matching. By default True.
        is_verified: (N,) whether a track has enough evidence to count as a ship. By default True.
        has_tentative_tracks: Whether a new detection awaits confirmation in the next frames.
        camera_speed: The background's speed in pixels per second. It is 0 without tracks.
    """

    ids: Array
    boxes: Array
    labels: Array
    scores: Array
    velocities: Array = field(default_factory=lambda: np.zeros((0, 2)))
    is_detected: Array = field(default_factory=lambda: np.ones(0, bool))
    is_verified: Array = field(default_factory=lambda: np.ones(0, bool))
    has_tentative_tracks: bool = False
    camera_speed: float = 0.0

    def __post_init__(self) -> None:
        count = len(self.ids)
        if not len(self.velocities):
            object.__setattr__(self, "velocities", np.zeros((count, 2)))
        for name in ("is_detected", "is_verified"):
            if not len(getattr(self, name)):
                object.__setattr__(self, name, np.ones(count, bool))
