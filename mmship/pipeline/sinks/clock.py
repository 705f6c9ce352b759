"""The time axis of an output directory, which can span several runs."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from mmship.io.video.base import VideoSource


@dataclass(frozen=True, slots=True)
class OutputClock:
    """Output time is POSIX time, or for a source with no clock the seconds since the first run.

    Attributes:
        offset: For a source with no clock, the output time of its first frame.
    """

    source: VideoSource
    offset: float = 0.0

    def convert_time(self, frame_time: float) -> float:
        timestamp = self.source.get_wall_clock_time(frame_time)
        return timestamp.timestamp() if timestamp else self.offset + frame_time

    def get_datetime(self, time: float) -> datetime | None:
        if not self.source.start_time:
            return None
        return datetime.fromtimestamp(time, self.source.timezone).astimezone(self.source.timezone)

    def format_time(self, time: float) -> str:
        """Format an output time for a file. `parse_time` is the inverse."""
        timestamp = self.get_datetime(time)
        return timestamp.isoformat(timespec="milliseconds") if timestamp else f"{time:.3f}"

    def format_frame_time(self, frame_time: float) -> str:
        return self.format_time(self.convert_time(frame_time))

    def format_label(self, time: float) -> str:
        """Format an output time for a reader."""
        timestamp = self.get_datetime(time)
        return f"{timestamp:%Y-%m-%d %H:%M:%S}" if timestamp else str(timedelta(seconds=int(time)))


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp() if "T" in text else float(text)
