"""Converts one run's tracks and events to rows that continue those of earlier runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mmship.analytics.events import CrossingEvent
from mmship.analytics.track_history import TrackSnapshot
from mmship.io.mot_challenge import format_tracks
from mmship.pipeline.sinks.clock import OutputClock
from mmship.pipeline.sinks.files import CrossingRow, ShipRow
from mmship.structures.instances import Tracks


@dataclass(frozen=True, slots=True)
class RowFactory:
    clock: OutputClock
    frame_offset: int
    id_offset: int

    def create_crossing_row(self, event: CrossingEvent) -> CrossingRow:
        return CrossingRow(
            self.clock.format_frame_time(event.time),
            event.frame_number + self.frame_offset,
            event.line_number,
            event.track_id + self.id_offset,
            _normalize_name(event.class_name),
            event.direction,
        )

    def create_ship_row(self, track: TrackSnapshot, thumbnail_path: str = "") -> ShipRow:
        return ShipRow(
            track.id + self.id_offset,
            _normalize_name(track.class_name),
            self.clock.format_frame_time(track.first_time),
            self.clock.format_frame_time(track.last_time),
            track.first_frame + self.frame_offset,
            track.last_frame + self.frame_offset,
            track.direction,
            track.crossing_count,
            thumbnail_path,
        )

    def create_track_rows(self, frame_number: int, tracks: Tracks) -> Iterable[Sequence[object]]:
        """Return MOTChallenge rows, which are in the video's stored pixels."""
        boxes = tracks.boxes / (self.clock.source.display_scale * 2)
        tracks = Tracks(tracks.ids + self.id_offset, boxes, tracks.labels, tracks.scores)
        return format_tracks(frame_number + self.frame_offset, tracks)


def _normalize_name(class_name: str) -> str:
    """Return the name as it is read back from a CSV file."""
    return " ".join(class_name.split())
