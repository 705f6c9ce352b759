"""Immutable events, which any thread may keep or forward."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from mmship.analytics.track_history import TrackSnapshot


@dataclass(frozen=True, slots=True)
class TrackEvent:
    """The fields of every event. Track ids are unique only within one `run_id`."""

    camera_id: str
    run_id: str
    track_id: int
    time: float  # Seconds since the run's first frame.
    timestamp: datetime | None  # `time` in UTC, or None if the source has no wall-clock time.


@dataclass(frozen=True, slots=True)
class CrossingEvent(TrackEvent):
    """A confirmed line crossing. `time` and `frame_number` are when the box center crossed."""

    frame_number: int
    line_number: int  # From 1.
    direction: str
    class_name: str


@dataclass(frozen=True, slots=True)
class TrackEndedEvent(TrackEvent):
    """A track that will not be reported again. `time` is that of its last observation."""

    track: TrackSnapshot


@dataclass(frozen=True, slots=True)
class RunContext:
    """Identifies one run on one camera, and maps its frame times to wall-clock times."""

    camera_id: str = ""
    get_wall_clock_time: Callable[[float], datetime | None] = lambda _: None
    run_id: str = field(default_factory=lambda: uuid4().hex)

    def create_event[E: TrackEvent](
        self, event_type: type[E], track_id: int, time: float, **fields: Any
    ) -> E:
        local_time = self.get_wall_clock_time(time)
        timestamp = local_time and local_time.astimezone(UTC)
        return event_type(self.camera_id, self.run_id, track_id, time, timestamp, **fields)
