"""The interface of every video source: files, image sequences, streams and cameras."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from enum import StrEnum
from operator import itemgetter
from pathlib import Path
from threading import Event

from mmship.io.video.frame import Frame, LazyImage
from mmship.structures.bbox import Array
from mmship.utils.errors import InputError

DEFAULT_FPS = 25.0
MIN_FPS = 0.001
MAX_FPS = 1000

type RawFrame = tuple[int, float, Array | LazyImage]  # Number, time and pixels.


@dataclass(frozen=True, slots=True)
class StreamGap:
    """An interval that a source did not observe, in the seconds of `Frame.time`."""

    start: float
    end: float
    cause: str
    is_open: bool = False  # If true, the gap continues, and `end` is the present.


class SourceState(StrEnum):
    CONNECTING = "connecting"  # No frame and no failure yet.
    ONLINE = "online"
    OFFLINE = "offline"
    FROZEN = "frozen"  # Frames arrive, but the image does not change.
    CLOSED = "closed"


@dataclass(frozen=True, slots=True)
class SourceStatus:
    """A snapshot of a source, safe to pass to another thread."""

    state: SourceState
    dropped_frame_count: int  # Live frames that arrived faster than they were read.
    error_message: str | None  # Why frames of a recording are missing.
    is_interrupted: bool  # Whether `stop` ended a recording early.
    is_complete: bool  # Whether the source was read to its end, with no frame missing.
    open_gap: StreamGap | None = None
    last_frame_time: float | None = None


class VideoSource:
    """An iterable of `Frame`s.

    Attributes:
        name: For messages and outputs. It contains no credentials.
        fps: The nominal frame rate. Each frame has its own time.
        frame_count: The number of frames, if the source declares it.
        stop: Setting this event ends the iteration.
        duration: The iteration ends after this many seconds.
        image_paths: For a directory, the files of its frames.
        input_paths: The local files and directories that the source reads.
        display_scale: The (x, y) factors from a recording's stored pixels to those of
            `Frame.image`. They differ from 1 for anamorphic video, once a frame is read.
        on_gap: Called on the iterating thread when a gap opens, about once a second while it is
            open, and when it closes.
    """

    live = False

    def __init__(self, name: str, fps: float, frame_count: int | None = None) -> None:
        self.name, self.fps, self.frame_count = name, fps, frame_count
        self.error_message: str | None = None
        self.stop, self.stopped, self.duration = Event(), False, float("inf")
        self.complete = False
        self.dropped_frame_count = 0
        self.image_paths: list[Path] = []
        self.input_paths: list[Path] = []
        self.display_scale = (1.0, 1.0)
        self.on_gap: Callable[[StreamGap], None] = lambda gap: None
        self._closed = Event()
        self._last_frame_time: float | None = None
        # From each frame time on, the UTC time of frame time 0. A clock step adds an entry.
        self._clock_origins: list[tuple[float, datetime]] = []
        self.timezone: tzinfo | None = None  # For displayed times. None is the local zone.

    def __iter__(self) -> Iterator[Frame]:
        self.error_message, size = None, None
        with closing(self._iter_frames()) as raw_frames:
            for number, time, pixels in raw_frames:
                if size and not self.live:  # A live source ends itself, to close its gap.
                    if time >= self.duration or self._closed.is_set():
                        return
                    if self.stop.is_set():
                        self.stopped = True
                        return
                frame = Frame(number, time, pixels, self._get_timestamp(time), size)
                size, self._last_frame_time = frame.size, time
                yield frame
        if not size:
            raise InputError(self.error_message or f"{self.name}: contains no frames")
        self.complete = not (self.error_message or self.live)

    @property
    def start_time(self) -> datetime | None:
        """The wall-clock time of frame time 0, if the source has a clock."""
        return self.get_wall_clock_time(0)

    def set_start_time(self, start_time: datetime) -> None:
        """Set a recording's clock. Times are then shown in the zone of `start_time`, if any."""
        self._clock_origins, self.timezone = [(0, start_time.astimezone(UTC))], start_time.tzinfo

    def close(self) -> None:
        """End the iteration, also in a thread that is waiting for a frame."""
        self._closed.set()

    def get_status(self) -> SourceStatus:
        state, open_gap = self._get_state()
        return SourceStatus(
            SourceState.CLOSED if self._closed.is_set() else state,
            self.dropped_frame_count,
            self.error_message,
            self.stopped,
            self.complete,
            open_gap,
            self._last_frame_time,
        )

    def get_wall_clock_time(self, time: float) -> datetime | None:
        """Return the local time of a frame `time`, or None if the source has no clock."""
        timestamp = self._get_timestamp(time)
        return timestamp and timestamp.astimezone(self.timezone)

    def format_timestamp(self, time: float) -> str:
        """Format a frame `time` as ISO 8601 with an offset, or without a clock in seconds."""
        timestamp = self.get_wall_clock_time(time)
        return timestamp.isoformat(timespec="milliseconds") if timestamp else f"{time:.3f}"

    def _get_timestamp(self, time: float) -> datetime | None:
        if not (origins := self._clock_origins):
            return None
        index = max(bisect_right(origins, time, key=itemgetter(0)) - 1, 0)
        return origins[index][1] + timedelta(seconds=time)

    def _get_state(self) -> tuple[SourceState, StreamGap | None]:
        has_frames = self._last_frame_time is not None
        return SourceState.ONLINE if has_frames else SourceState.CONNECTING, None

    def _iter_frames(self) -> Generator[RawFrame]:
        raise NotImplementedError
