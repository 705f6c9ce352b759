"""Turns tracks into events and counts."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from mmship.analytics.events import CrossingEvent, RunContext, TrackEndedEvent
from mmship.analytics.line_crossing import LEFT, RIGHT, CountingLine, LineCrossingDetector
from mmship.analytics.track_history import TrackHistory, TrackSnapshot
from mmship.analytics.view_monitor import ViewMonitor
from mmship.io.image import resize_antialiased
from mmship.io.video.base import Frame
from mmship.structures.bbox import Array, Size, xyxy_to_cxcywh
from mmship.structures.instances import Tracks
from mmship.tracking.mot.motion_model import is_touching_edge
from mmship.tracking.patches import crop_gray_patches

MAX_THUMBNAIL_SIZE = (320, 180)
THUMBNAIL_REPLACE_RATIO = 1.1  # A new thumbnail's score must exceed the old one's by this factor.
TRUNCATED_THUMBNAIL_WEIGHT = 0.3
VIEW_CHECK_INTERVAL_SECONDS = 1.0
MAX_FINISHED_TRACKS = 200  # Kept for the report.


@dataclass(frozen=True, slots=True)
class TrafficSnapshot:
    """An immutable copy of a `TrafficCounter`'s state. Missing keys of its counts read as 0."""

    lines: tuple[CountingLine, ...]
    classes: tuple[str, ...]
    size: Size
    frame_number: int
    time: float
    active_tracks: Mapping[int, TrackSnapshot]  # By track id. Only verified ships.
    finished_tracks: tuple[TrackSnapshot, ...]  # The most recent ones, oldest first.
    crossing_counts: Mapping[tuple[int, str, str], int]  # By line number, direction and class name.
    is_camera_moved: bool = False  # Counting is paused until the view returns.

    def get_line_totals(self, line_number: int) -> dict[str, int]:
        """Return one line's crossing counts by direction."""
        totals = {LEFT: 0, RIGHT: 0}
        for (counted_line, direction, _), count in self.crossing_counts.items():
            if counted_line == line_number:
                totals[direction] += count
        return totals


class TrafficCounter:
    """Counts the tracks of one run in bounded memory.

    Only verified tracks are ships. With lines, counting pauses while the camera has moved.
    """

    def __init__(
        self,
        lines: Sequence[CountingLine],
        classes: Sequence[str],
        size: Size,
        context: RunContext | None = None,
    ) -> None:
        self._lines, self._classes, self._size = tuple(lines), tuple(classes), size
        self._context = context or RunContext()
        self._active_tracks: dict[int, TrackHistory] = {}
        self._finished_tracks: tuple[TrackSnapshot, ...] = ()
        self._crossing_counts = Counter[tuple[int, str, str]]()
        self._view, self._view_check_time = ViewMonitor(size), -math.inf
        self._frame_number, self._time = 0, 0.0

    def update(self, frame: Frame, tracks: Tracks) -> list[CrossingEvent]:
        """Record a frame's tracks, and return the crossings that they confirm."""
        self._frame_number, self._time = frame.number, frame.time
        boxes = xyxy_to_cxcywh(tracks.boxes)
        is_truncated = is_touching_edge(tracks.boxes, self._size).any(axis=1)
        weights = np.where(is_truncated, TRUNCATED_THUMBNAIL_WEIGHT, 1)
        thumbnail_scores = tracks.scores * np.sqrt(boxes[:, 2:].prod(axis=1)) * weights
        if self._lines:
            self._check_view(frame, tracks, boxes)
        columns = (
            tracks.ids,
            tracks.labels,
            boxes,
            thumbnail_scores,
            tracks.is_detected,
            tracks.is_verified,
        )
        events = []
        for track_id, label, box, thumbnail_score, is_detected, is_verified in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            track = self._active_tracks.get(track_id) or self._start_track(track_id)
            track.class_name = self._classes[label]
            track.last_frame, track.last_time = frame.number, frame.time
            track.update_position(tuple(box))
            is_better = thumbnail_score > THUMBNAIL_REPLACE_RATIO * track.thumbnail_score
            if is_better and (is_detected or not track.thumbnail_score):
                track.thumbnail = _crop_thumbnail(frame.image, box)
                track.thumbnail_score = thumbnail_score
            track.is_verified |= is_verified
            if not self._view.is_moved:
                self._detect_crossings(frame, track, is_detected)
            if track.is_verified:
                events += self._count_crossings(track)
        return events

    def end_tracks(self, track_ids: Iterable[int] | None = None) -> list[TrackEndedEvent]:
        """End the given tracks, or by default all active ones."""
        histories = [
            self._active_tracks.pop(track_id)
            for track_id in list(self._active_tracks if track_ids is None else track_ids)
            if track_id in self._active_tracks
        ]
        tracks = [history.create_snapshot() for history in histories if history.is_verified]
        self._finished_tracks = (*self._finished_tracks, *tracks)[-MAX_FINISHED_TRACKS:]
        return [
            self._context.create_event(TrackEndedEvent, track.id, track.last_time, track=track)
            for track in tracks
        ]

    def create_snapshot(self) -> TrafficSnapshot:
        active_tracks = {
            key: track.create_snapshot()
            for key, track in self._active_tracks.items()
            if track.is_verified
        }
        return TrafficSnapshot(
            lines=self._lines,
            classes=self._classes,
            size=self._size,
            frame_number=self._frame_number,
            time=self._time,
            active_tracks=MappingProxyType(active_tracks),
            finished_tracks=self._finished_tracks,
            crossing_counts=MappingProxyType(self._crossing_counts.copy()),
            is_camera_moved=self._view.is_moved,
        )

    def _start_track(self, track_id: int) -> TrackHistory:
        track = TrackHistory(track_id, self._frame_number, self._time, self._create_detectors())
        self._active_tracks[track_id] = track
        return track

    def _create_detectors(self) -> list[LineCrossingDetector]:
        return [LineCrossingDetector(line, self._size) for line in self._lines]

    def _check_view(self, frame: Frame, tracks: Tracks, boxes_cxcywh: Array) -> None:
        """Check the view periodically, and before a track changes sides."""
        is_due = abs(frame.time - self._view_check_time) >= VIEW_CHECK_INTERVAL_SECONDS
        if not is_due and not self._view.is_moved:
            boxes = (boxes_cxcywh - (*self._view.offset, 0, 0)).tolist()
            is_due = any(
                detector.is_changing_side(box)
                for track_id, box in zip(tracks.ids.tolist(), boxes, strict=True)
                for detector in (
                    self._active_tracks.get(track_id) or self._start_track(track_id)
                ).crossing_detectors
            )
        if is_due:
            was_moved, self._view_check_time = self._view.is_moved, frame.time
            self._view.update(frame.image, tracks.boxes, frame.time)
            if self._view.is_moved and not was_moved:
                for track in self._active_tracks.values():
                    track.crossing_detectors = self._create_detectors()

    def _detect_crossings(self, frame: Frame, track: TrackHistory, is_detected: bool) -> None:
        """Update the track's detectors in the coordinates of the initial view."""
        if not self._lines:
            return
        offset = np.array([*self._view.offset, 0, 0])
        box = (track.box_cxcywh - offset).tolist()

        def crop_patch(box_cxcywh: Array, size: Size) -> Array:
            return crop_gray_patches(frame.image, (box_cxcywh + offset)[None], size)[0]

        for line_number, detector in enumerate(track.crossing_detectors, 1):
            if crossing := detector.update(box, frame.number, frame.time, crop_patch, is_detected):
                track.uncounted_crossings.append((line_number, crossing))

    def _count_crossings(self, track: TrackHistory) -> list[CrossingEvent]:
        events = []
        while track.uncounted_crossings:
            line_number, crossing = track.uncounted_crossings.popleft()
            track.crossing_count += 1
            track.last_crossing_direction = crossing.direction
            self._crossing_counts[line_number, crossing.direction, track.class_name] += 1
            event = self._context.create_event(
                CrossingEvent,
                track.id,
                crossing.time,
                frame_number=crossing.frame_number,
                line_number=line_number,
                direction=crossing.direction,
                class_name=track.class_name,
            )
            events.append(event)
        return events


def _crop_thumbnail(image: Array, box_cxcywh: Sequence[float]) -> Array:
    center, half_size = np.array(box_cxcywh[:2]), np.array(box_cxcywh[2:]) * 0.6 + 8
    x1, y1 = (center - half_size).clip(0, np.subtract(image.shape[1::-1], 1)).astype(int)
    x2, y2 = (center + half_size).astype(int)
    crop = image[y1:y2, x1:x2]
    size = np.array(crop.shape[1::-1])
    scale_factor = min(*(MAX_THUMBNAIL_SIZE / size), 1)
    width, height = (size * scale_factor).round().clip(1).astype(int).tolist()
    thumbnail = resize_antialiased(crop, (width, height)).copy()
    thumbnail.flags.writeable = False
    return thumbnail
