"""`gaps.csv`: the intervals that were not observed."""

from array import array
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmship.io.row_writer import RowWriter, escape_csv_formula, read_rows
from mmship.io.video.base import StreamGap
from mmship.pipeline.sinks.clock import OutputClock, parse_time
from mmship.utils.logging import logger

GAPS_FILE = "gaps.csv"
GAP_COLUMNS = "start,end,seconds,cause"
CAMERA_MOVED_CAUSE = "camera moved"
DROPPED_FRAMES_CAUSE = "frames dropped"
MAX_DROPPED_SECONDS = 10.0  # A longer run of dropped frames is a gap.
MAX_LATEST_GAPS = 20


class GapLog:
    """Keeps the row of an open gap current. Times are output times.

    Args:
        append: Continue an existing file, and include its rows in the totals.

    Attributes:
        bounds: The start and the end of each gap, flattened.
        latest: The most recent gaps, oldest first.
    """

    def __init__(self, directory: Path, clock: OutputClock, *, append: bool = False) -> None:
        self._clock, path = clock, directory / GAPS_FILE
        self.bounds = array("d")
        self.latest = deque[StreamGap](maxlen=MAX_LATEST_GAPS)
        self._seconds = self._paused_seconds = 0.0
        self._camera_move_count = 0
        for gap in read_rows(path, GAP_COLUMNS, parse_gap) if append else ():
            self._add_gap(gap)
        self._stack = ExitStack()
        writer = RowWriter(path, GAP_COLUMNS, sync=clock.source.live, append=append)
        self._writer = self._stack.enter_context(writer)

    def record_source_gap(self, gap: StreamGap) -> None:
        """Record a gap that is given in frame times."""
        start, end = map(self._clock.convert_time, (gap.start, gap.end))
        self.record_gap(replace(gap, start=start, end=end))

    def record_gap(self, gap: StreamGap) -> None:
        """Update the open gap if `gap` has its cause. Otherwise close it, and append `gap`."""
        if self.latest and (last := self.latest[-1]).is_open:
            if last.cause == gap.cause:
                self._replace_last_gap(replace(gap, start=last.start))
                return
            end = max(last.start, gap.start)
            self._replace_last_gap(StreamGap(last.start, end, last.cause))
        self._writer.add([self._format_gap(gap)])
        self._add_gap(gap)

    def get_totals(self) -> dict[str, Any]:
        return {"gaps": len(self.bounds) // 2, "gap_seconds": round(self._seconds, 3)}

    def get_camera_totals(self) -> dict[str, Any]:
        return {
            "camera_moves": self._camera_move_count,
            "paused_seconds": round(self._paused_seconds, 3),
        }

    def close(self) -> None:
        self._stack.close()

    def _add_gap(self, gap: StreamGap) -> None:
        self.bounds.extend([gap.start, gap.end])
        self.latest.append(gap)
        self._update_totals(gap, 1)

    def _replace_last_gap(self, gap: StreamGap) -> None:
        self._writer.replace_last([self._format_gap(gap)])
        self._update_totals(self.latest.pop(), -1)
        del self.bounds[-2:]
        self._add_gap(gap)

    def _update_totals(self, gap: StreamGap, sign: int) -> None:
        self._seconds += sign * _get_seconds(gap)
        if gap.cause == CAMERA_MOVED_CAUSE:
            self._camera_move_count += sign
            self._paused_seconds += sign * _get_seconds(gap)

    def _format_gap(self, gap: StreamGap) -> list[object]:
        timestamps = map(self._clock.format_time, (gap.start, gap.end))
        return [*timestamps, _get_seconds(gap), escape_csv_formula(gap.cause)]


class GapMerger:
    """Records a source's gaps and the intervals of a moved camera in order, with no overlap.

    Times are frame times. Both methods return whether a gap has begun or ended.

    Attributes:
        is_paused: Whether the open gap is that of a moved camera.
    """

    def __init__(self, log: GapLog, clock: OutputClock) -> None:
        self._log, self._clock = log, clock
        self._pending_gaps = deque[StreamGap]()
        self.is_paused = self._is_source_down = False
        self._time, self._dropped_frame_count = 0.0, 0

    def add_source_gap(self, gap: StreamGap) -> bool:
        if not self._clock.source.live:  # A recording is read ahead of its results.
            self._pending_gaps.append(gap)
            return False
        self._log.record_source_gap(gap)
        self._time = max(self._time, gap.end)
        was_down, self._is_source_down, self.is_paused = self._is_source_down, gap.is_open, False
        return was_down != gap.is_open

    def advance_time(self, time: float, *, is_camera_moved: bool, update_row: bool) -> bool:
        """With `update_row`, rewrite the end of a moved camera's open gap."""
        has_changed = self._record_dropped_frames(time)
        while self._pending_gaps and self._pending_gaps[0].start < time:
            self._log.record_source_gap(self._pending_gaps.popleft())
            self.is_paused, has_changed = False, True
        was_paused, self.is_paused = self.is_paused, is_camera_moved and not self._is_source_down
        if was_paused != self.is_paused or (self.is_paused and update_row):
            self._log.record_source_gap(StreamGap(time, time, CAMERA_MOVED_CAUSE, self.is_paused))
        if self.is_paused and not was_paused:
            message = "The camera moved at %s; counting pauses until its view returns."
            logger.warning(message, self._clock.format_frame_time(time))
        return has_changed or was_paused != self.is_paused

    def _record_dropped_frames(self, time: float) -> bool:
        """A stalled or suspended process misses ships while the source stays online."""
        start, self._time = self._time, time
        if time - start <= MAX_DROPPED_SECONDS or self.is_paused or self._is_source_down:
            return False
        previous_count = self._dropped_frame_count
        self._dropped_frame_count = self._clock.source.get_status().dropped_frame_count
        if self._dropped_frame_count == previous_count:  # The source itself is this slow.
            return False
        self._log.record_source_gap(StreamGap(start, time, DROPPED_FRAMES_CAUSE))
        return True


def parse_gap(fields: Sequence[str]) -> StreamGap:
    start, _, seconds, cause = fields
    return StreamGap(parse_time(start), parse_time(start) + float(seconds), cause)


def _get_seconds(gap: StreamGap) -> float:
    return round(max(gap.end - gap.start, 0.0), 3)  # The system clock may step back.
