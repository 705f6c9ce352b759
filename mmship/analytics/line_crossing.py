"""Counting lines, and crossing detection with hysteresis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass

import cv2
import numpy as np

from mmship.structures.bbox import Array, Size
from mmship.utils.errors import InputError

LEFT = "left"
RIGHT = "right"
# A crossing is confirmed once the box center is beyond the line by both of these margins.
BOX_MARGIN_RATIO = 0.3  # Of the box's extent along the line's normal.
FRAME_MARGIN_RATIO = 0.01  # Of the frame's diagonal.
MAX_LINE_LENGTH_PIXELS = 1_000_000
MIN_EDGE_ADVANCE_RATIO = 0.1  # Of the smaller box's extent along the normal.
# A ship has not moved while the area that it started from correlates above this with its past.
STATIC_CORRELATION = 0.85
STATIC_TIMEOUT_SECONDS = 5.0
ORIGIN_INTERVAL_SECONDS = 1.0
ORIGIN_PATCH_SIZE_PIXELS = (32, 16)
ORIGIN_SEARCH_SIZE_PIXELS = (36, 20)  # A moored ship sways.
MIN_ORIGIN_CONTRAST = 1.0  # In gray levels. A blank area is no evidence either way.


@dataclass(frozen=True, slots=True)
class CountingLine:
    """A directed line segment in pixels."""

    x1: float
    y1: float
    x2: float
    y2: float

    def __str__(self) -> str:
        return f"{self.x1:g},{self.y1:g},{self.x2:g},{self.y2:g}"

    @property
    def length(self) -> float:
        return math.hypot(self.x2 - self.x1, self.y2 - self.y1)

    @property
    def normal(self) -> tuple[float, float]:
        """The unit normal that points to the right of the line's direction, on screen."""
        return (self.y1 - self.y2) / self.length, (self.x2 - self.x1) / self.length

    def project_point(self, x: float, y: float) -> tuple[float, float]:
        """Return a point's position along the line and its signed distance, in pixels."""
        (normal_x, normal_y), x, y = self.normal, x - self.x1, y - self.y1
        return x * normal_y - y * normal_x, x * normal_x + y * normal_y


def create_counting_line(coordinates: Sequence[float], size: Size) -> CountingLine:
    """Build a line from (x1, y1, x2, y2). Reject one that does not intersect the frame.

    The coordinates are pixels, or fractions of the frame's `size` if all are from 0 to 1.
    """
    try:
        line = CountingLine(*map(float, coordinates))
    except (TypeError, ValueError) as error:
        raise InputError(f"line {coordinates}: expected four numbers: x1, y1, x2, y2") from error
    if all(0 <= value <= 1 for value in astuple(line)):
        line = CountingLine(*(np.multiply(astuple(line), size * 2).tolist()))
    if not 0 < line.length < MAX_LINE_LENGTH_PIXELS:
        raise InputError(
            f"line {line}: expected a length above 0 and below {MAX_LINE_LENGTH_PIXELS:,} pixels"
        )
    corners = [line.project_point(x, y) for x in (0, size[0]) for y in (0, size[1])]
    positions, distances = zip(*corners, strict=True)
    splits_frame = min(distances) < 0 < max(distances)
    if not splits_frame or max(positions) <= 0 or min(positions) >= line.length:
        raise InputError(f"line {line}: does not pass through the {size[0]}x{size[1]} frame")
    return line


@dataclass(frozen=True, slots=True)
class LineCrossing:
    direction: str
    frame_number: int  # When the box center crossed, which precedes the confirmation.
    time: float


@dataclass(frozen=True, slots=True)
class _Observation:
    """A box in the line's coordinates, in pixels."""

    position: float
    distance: float
    extent: float  # Along the normal.
    frame_number: int
    time: float

    @property
    def side(self) -> str:
        return RIGHT if self.distance > 0 else LEFT


class LineCrossingDetector:
    """The state of one track at one line.

    A crossing needs evidence of motion: the box center passes a margin beyond the line, both
    edges of the box advance, and the pixels change where the ship was.
    """

    def __init__(self, line: CountingLine, size: Size) -> None:
        self._line = line
        self._frame_margin = FRAME_MARGIN_RATIO * math.hypot(*size)
        self._previous: _Observation | None = None
        self._origin: _Observation | None = None  # On the last side that the ship reached.
        self._origin_pixels: tuple[Array, Array] | None = None  # Its box and patch.
        self._pending_crossing: LineCrossing | None = None
        self._static_time: float | None = None

    def is_changing_side(self, box_cxcywh: Sequence[float]) -> bool:
        """Return whether `update` may set or change the ship's side for this box."""
        current, origin = self._project_box(box_cxcywh, 0, 0), self._origin
        if origin is None:
            return abs(current.distance) >= self._frame_margin
        return current.side != origin.side and self._is_beyond_margins(current)

    def update(
        self,
        box_cxcywh: Sequence[float],
        frame_number: int,
        time: float,
        crop_patch: Callable[[Array, Size], Array] | None = None,
        is_detected: bool = True,
    ) -> LineCrossing | None:
        """Return the crossing that this observation confirms, if any.

        Args:
            crop_patch: Returns the frame's grayscale patch for a cxcywh box and a patch size.
            is_detected: False for a predicted box, for which the frame is read only if needed.
        """
        is_changing_side, origin = self.is_changing_side(box_cxcywh), self._origin
        current = self._project_box(box_cxcywh, frame_number, time)
        previous, self._previous = self._previous, current
        if previous and previous.side != current.side:
            self._pending_crossing = self._interpolate_crossing(previous, current)

        crossing = None
        if origin and is_changing_side:
            if not _has_advanced(origin, current):
                return None
            if crop_patch and self._is_origin_unchanged(crop_patch):
                # The box moved and the ship did not. If that lasts, accept the side uncounted.
                self._static_time = time if self._static_time is None else self._static_time
                if time - self._static_time < STATIC_TIMEOUT_SECONDS:
                    return None
            else:
                crossing = self._pending_crossing
        elif origin:
            self._static_time = None
            is_due = is_detected and abs(time - origin.time) >= ORIGIN_INTERVAL_SECONDS
            if not (is_due and self._is_beyond_margins(current)):
                return None
        elif not is_changing_side:
            return None
        self._origin, self._static_time, box = current, None, np.array(box_cxcywh, float)
        if crop_patch:
            self._origin_pixels = box, crop_patch(box, ORIGIN_PATCH_SIZE_PIXELS)
        return crossing

    def _project_box(self, box: Sequence[float], frame_number: int, time: float) -> _Observation:
        (x, y, width, height), (normal_x, normal_y) = box, self._line.normal
        extent = abs(normal_x) * width + abs(normal_y) * height
        return _Observation(*self._line.project_point(x, y), extent, frame_number, time)

    def _is_beyond_margins(self, observation: _Observation) -> bool:
        margin = max(BOX_MARGIN_RATIO * observation.extent, self._frame_margin)
        return abs(observation.distance) >= margin

    def _interpolate_crossing(self, old: _Observation, new: _Observation) -> LineCrossing | None:
        """Return the first frame beyond the line, or None if the path misses the segment."""
        fraction = old.distance / (old.distance - new.distance)
        if not 0 <= old.position + (new.position - old.position) * fraction <= self._line.length:
            return None
        frame_count = max(new.frame_number - old.frame_number, 1)
        frames_back = min(math.floor((1 - fraction) * frame_count), frame_count - 1)
        time = new.time - (new.time - old.time) * frames_back / frame_count
        return LineCrossing(new.side, new.frame_number - frames_back, time)

    def _is_origin_unchanged(self, crop_patch: Callable[[Array, Size], Array]) -> bool:
        if self._origin_pixels is None:
            return False
        box, old_patch = self._origin_pixels
        scale = np.divide(ORIGIN_SEARCH_SIZE_PIXELS, ORIGIN_PATCH_SIZE_PIXELS)
        new_patch = crop_patch(box * (1, 1, *scale), ORIGIN_SEARCH_SIZE_PIXELS)
        # Without row means, the horizon and the shoreline do not correlate.
        old, new = (patch - patch.mean(axis=1, keepdims=True) for patch in (old_patch, new_patch))
        if min(old.std(), new.std()) < MIN_ORIGIN_CONTRAST:
            return False
        return bool(cv2.matchTemplate(new, old, cv2.TM_CCOEFF_NORMED).max() > STATIC_CORRELATION)


def _has_advanced(origin: _Observation, current: _Observation) -> bool:
    """Test that the center and both edges moved, as they do not between a part and the whole."""
    distance, extent = abs(current.distance - origin.distance), min(origin.extent, current.extent)
    edge_advance = distance - abs(current.extent - origin.extent) / 2
    return (
        distance >= 2 * BOX_MARGIN_RATIO * extent and edge_advance > MIN_EDGE_ADVANCE_RATIO * extent
    )
