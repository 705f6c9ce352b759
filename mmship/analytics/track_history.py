"""The trajectory, crossings and thumbnail of one track."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from mmship.analytics.line_crossing import LEFT, RIGHT, LineCrossing, LineCrossingDetector
from mmship.structures.bbox import Array

MAX_TRAJECTORY_POINTS = 64
MAX_UNCOUNTED_CROSSINGS = 64

type Coordinates = tuple[float, ...]


@dataclass(frozen=True, slots=True)
class TrackSnapshot:
    """An immutable copy of a `TrackHistory`."""

    id: int
    class_name: str
    first_frame: int
    last_frame: int
    first_time: float
    last_time: float
    direction: str
    crossing_count: int
    box_cxcywh: Coordinates
    trajectory: tuple[Coordinates, ...]
    thumbnail: Array = field(compare=False, repr=False)  # Read-only BGR.


@dataclass(slots=True)
class TrackHistory:
    """Accumulates one track's observations in constant memory."""

    id: int
    first_frame: int
    first_time: float
    crossing_detectors: list[LineCrossingDetector]
    is_verified: bool = False
    # Line numbers and crossings, which are counted once the track is verified.
    uncounted_crossings: deque[tuple[int, LineCrossing]] = field(
        default_factory=lambda: deque(maxlen=MAX_UNCOUNTED_CROSSINGS)
    )
    class_name: str = ""
    last_frame: int = 0
    last_time: float = 0
    crossing_count: int = 0
    last_crossing_direction: str = ""
    box_cxcywh: Coordinates = ()
    trajectory: tuple[Coordinates, ...] = ()  # Box centers.
    spacing_pixels: float = 4  # The minimum distance between trajectory points.
    thumbnail: Array = field(default_factory=lambda: np.zeros((1, 1, 3), np.uint8))
    thumbnail_score: float = 0

    @property
    def direction(self) -> str:
        """That of the last crossing, or without lines that of the horizontal displacement."""
        if self.crossing_detectors:
            return self.last_crossing_direction
        displacement = self.box_cxcywh[0] - self.trajectory[0][0]
        if abs(displacement) < self.box_cxcywh[2] / 2:
            return ""
        return RIGHT if displacement > 0 else LEFT

    def update_position(self, box_cxcywh: Coordinates) -> None:
        self.box_cxcywh, (x, y) = box_cxcywh, box_cxcywh[:2]
        if self.trajectory:
            last_x, last_y = self.trajectory[-1]
            if max(abs(x - last_x), abs(y - last_y)) < self.spacing_pixels:
                return
        self.trajectory += ((x, y),)
        if len(self.trajectory) > MAX_TRAJECTORY_POINTS:
            self.trajectory, self.spacing_pixels = self.trajectory[::2], 2 * self.spacing_pixels

    def create_snapshot(self) -> TrackSnapshot:
        return TrackSnapshot(
            id=self.id,
            class_name=self.class_name,
            first_frame=self.first_frame,
            last_frame=self.last_frame,
            first_time=self.first_time,
            last_time=self.last_time,
            direction=self.direction,
            crossing_count=self.crossing_count,
            box_cxcywh=self.box_cxcywh,
            trajectory=self.trajectory,
            thumbnail=self.thumbnail,
        )
