"""Writes the output directory of `mmship track`, so that it can be resumed after any kill."""

import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from mmship.analytics.events import CrossingEvent, TrackEndedEvent
from mmship.analytics.roi_mask import RoiMask
from mmship.analytics.track_history import TrackSnapshot
from mmship.io.video.base import SourceState, StreamGap, VideoSource
from mmship.io.video.frame import Frame
from mmship.pipeline.sinks.clock import OutputClock
from mmship.pipeline.sinks.files import (
    ROW_FILES,
    THUMBNAIL_PATH_FORMAT,
    CrossingRow,
    ShipRow,
    TrafficLog,
)
from mmship.pipeline.sinks.gaps import GapLog, GapMerger
from mmship.pipeline.sinks.report import REPORT_FILE, ReportWriter
from mmship.pipeline.sinks.resume import (
    REPLAY_DIRECTORY,
    Lines,
    RunPlan,
    commit_replayed_files,
    update_view,
)
from mmship.pipeline.sinks.row_factory import RowFactory
from mmship.pipeline.sinks.run_state import STATE_FILE, Position, get_file_sizes, write_state
from mmship.pipeline.sinks.source_status import SUMMARY_FILE, summarize_source
from mmship.pipeline.sinks.video import VIDEO_FILE
from mmship.pipeline.tracking_pipeline import TrackingResult
from mmship.utils.errors import InputError, StoppedError, WriteError
from mmship.utils.fileio import wrap_write_errors, write_json
from mmship.visualization.tracking_report import Scene

RESUMED_VIDEO_FORMAT = "video-part{}.mp4"
TRACK_FILE_PATTERNS = (
    *ROW_FILES,
    STATE_FILE,
    SUMMARY_FILE,
    REPORT_FILE,
    THUMBNAIL_PATH_FORMAT.format("*"),
    RESUMED_VIDEO_FORMAT.format("[0-9]*"),
)
CHECKPOINT_INTERVAL_SECONDS = 1.0
REPORT_INTERVAL_SECONDS = 10.0
MIN_RESTART_GAP_SECONDS = 1.0  # Between recordings.
NOT_RUNNING_CAUSE = "not running"
BETWEEN_RECORDINGS_CAUSE = "between recordings"
MOVED_STATUS = "moved"

type SummarySource = Callable[[], Mapping[str, Any]]


class TrackOutputSink:
    """Writes every file but the video. Ids, frame numbers and totals continue from `plan`.

    `record_gap` may be called from another thread, and before `start_run`.

    Attributes:
        summary: The content of the last `summary.json`.
        id_offset: Added to the tracker's ids.
        earlier_totals: The crossings of earlier runs, by line number and direction.
        video_path: Where this run's video belongs.
        summary_sources: Each returns more keys for the summary.
        final_summary_sources: The same, only for the final summary.
    """

    def __init__(
        self, directory: Path, source: VideoSource, plan: RunPlan, *, write_thumbnails: bool
    ) -> None:
        self._source, self._write_thumbnails = source, write_thumbnails
        self._state, self._replay_end = plan.state, plan.replay_end
        self._origin = origin = plan.state.position
        time_offset = 0 if origin.time is None else origin.time + 1 / source.fps
        self._clock = OutputClock(source, time_offset)
        self._rows = RowFactory(self._clock, origin.frame_number, origin.track_id)
        self.directory, self._is_replay = directory, plan.replay_end is not None
        self._write_directory = directory / REPLAY_DIRECTORY if self._is_replay else directory
        part = 1 if source.live else len(self._state.recordings)
        video_name = VIDEO_FILE if part == 1 else RESUMED_VIDEO_FORMAT.format(part)
        self.video_path = self._write_directory / video_name
        self.id_offset = self._last_track_id = origin.track_id
        self.summary_sources: list[SummarySource] = []
        self.final_summary_sources: list[SummarySource] = []

        self._lock = threading.Lock()
        self._result: TrackingResult | None = None
        self._frame: Frame | None = None
        self._roi_mask: RoiMask | None = None
        self._frame_count, self._time = 0, 0.0
        self._active_tracks: Mapping[int, TrackSnapshot] = {}
        self._checkpoint_ids: set[int] = set()
        self._ended_ships: Sequence[ShipRow] = ()
        self._is_finished = self._is_closed = False
        self._next_report_time = time.monotonic() + REPORT_INTERVAL_SECONDS

        if origin.time is None:
            self._state.start_time = self._clock.convert_time(0)
        write_state(self._write_directory, self._state)  # It marks the directory as resumable.
        with ExitStack() as stack:
            log = TrafficLog(self._write_directory, sync=source.live)
            self._log = stack.enter_context(closing(log))
            gaps = GapLog(self._write_directory, self._clock, append=True)
            self._gaps = stack.enter_context(closing(gaps))
            self._gap_merger = GapMerger(gaps, self._clock)
            self._report = ReportWriter(directory, self._rows, log, gaps)
            self._record_restart_gap()
            self._write_checkpoint()
            self._logs = stack.pop_all()
        self.earlier_totals = Counter[tuple[int, str]]()
        for (line_number, direction, _), count in log.crossing_counts.items():
            self.earlier_totals[line_number, direction] += count

    @property
    def last_frame_number(self) -> int:
        """In the numbering of this run's source."""
        return self._frame.number if self._frame else 0

    def start_run(self, first_frame: Frame, lines: Lines, roi_mask: RoiMask | None) -> None:
        with self._lock:
            update_view(self.directory, self._state, first_frame, lines)
            self._roi_mask, self._next_checkpoint_time = roi_mask, 0.0
            if self._source.live:  # The user is told where to find the report.
                self._next_report_time = 0.0

    def record_gap(self, gap: StreamGap) -> None:
        with self._lock:
            if self._is_closed:
                return
            has_changed = self._gap_merger.add_source_gap(gap)
            if self._source.live:  # No frame arrives to trigger these.
                self._time = max(self._time, gap.end)
                self._write_checkpoint()
                self._refresh_report(force=has_changed)

    def write(self, result: TrackingResult) -> None:
        with self._lock:
            frame, tracks, traffic = result.frame, result.tracks, result.traffic
            self._result, self._active_tracks = result, traffic.active_tracks
            self._is_finished = frame is None
            if frame:
                self._frame, self._frame_count = frame, self._frame_count + 1
                self._time = max(self._time, frame.time)
            is_due = self._is_finished or time.monotonic() >= self._next_checkpoint_time
            has_gap_changed = self._gap_merger.advance_time(
                self._time,
                is_camera_moved=traffic.is_camera_moved and bool(frame),
                update_row=is_due,
            )
            has_new_ship = not self._checkpoint_ids.issuperset(self._active_tracks)
            has_tracks = tracks is not None and len(tracks.ids) > 0
            if tracks and has_tracks:
                highest_id = int(tracks.ids.max()) + self.id_offset
                self._last_track_id = max(self._last_track_id, highest_id)
            if is_due or has_gap_changed or has_new_ship or result.events:
                self._write_checkpoint(result.events)
            if frame and tracks and has_tracks:
                self._log.add_tracks(self._rows.create_track_rows(frame.number, tracks))
            self._refresh_report(force=not frame or (has_gap_changed and self._source.live))
            if self._replay_end is not None and self._get_frame_number() >= self._replay_end:
                self._commit_replay()
            if not frame:
                self._complete_run()

    def close(self) -> None:
        with self._lock, ExitStack() as stack:
            self._is_closed = True
            stack.callback(self._remove_replay_directory)
            stack.enter_context(self._logs)
            if not self._is_finished:  # Another error is already propagating.
                with suppress(WriteError):
                    self._write_checkpoint()
                    self._refresh_report(force=True)

    def _record_restart_gap(self) -> None:
        source, start, end = self._source, self._origin.time, self._clock.convert_time(0)
        min_seconds = 0 if source.live else max(MIN_RESTART_GAP_SECONDS, 2 / source.fps)
        if start is not None and end - start > min_seconds:
            cause = NOT_RUNNING_CAUSE if source.live else BETWEEN_RECORDINGS_CAUSE
            self._gaps.record_gap(StreamGap(start, end, cause))

    def _write_checkpoint(self, events: Sequence[object] = ()) -> None:
        """Write the state, and then the rows of `events` together with the summary."""
        self._next_checkpoint_time = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS
        rows, state = self._rows, self._state
        crossings = [
            rows.create_crossing_row(event) for event in events if isinstance(event, CrossingEvent)
        ]
        ended_ships = [
            rows.create_ship_row(event.track, self._write_thumbnail(event.track))
            for event in events
            if isinstance(event, TrackEndedEvent)
        ]
        active_ships = [rows.create_ship_row(track) for track in self._active_tracks.values()]
        self._write_active_thumbnails(self._active_tracks.keys() - self._checkpoint_ids)
        self._checkpoint_ids = set(self._active_tracks)
        self._ended_ships = ended_ships or self._ended_ships
        state.position, state.crossings = self._get_position(), crossings or state.crossings
        state.ships = [*self._ended_ships, *active_ships]
        write_state(self._write_directory, state)

        self._log.add_ships(ended_ships)
        # The summary is prepared first, so that only a rename separates it from the crossings.
        summary = self._create_summary(crossings, active_ships)
        write_json(next_path := self._write_directory / f".{SUMMARY_FILE}.next", summary)
        with wrap_write_errors(path := self._write_directory / SUMMARY_FILE):
            try:
                self._log.add_crossings(crossings)
                next_path.replace(path)
            finally:
                next_path.unlink(missing_ok=True)
        self.summary = summary
        if crossings or ended_ships:
            self._log.sync_rows()

    def _get_frame_number(self) -> int:
        return self._origin.frame_number + self.last_frame_number

    def _get_position(self) -> Position:
        return Position(
            self._origin.frame_count + self._frame_count,
            self._get_frame_number(),
            self._origin.dropped_frame_count + self._source.get_status().dropped_frame_count,
            self._last_track_id,
            self._clock.convert_time(self._time),
            get_file_sizes(self._write_directory),
        )

    def _create_summary(
        self, new_crossings: Sequence[CrossingRow], active_ships: Sequence[ShipRow]
    ) -> dict[str, Any]:
        state, position = self._state, self._state.position
        summary = summarize_source(self._source, position.frame_count)
        if state.has_clock:
            summary["started"] = self._clock.format_time(state.start_time or 0)
            summary["last_time"] = self._clock.format_time(position.time or 0)
        if self._source.live:
            summary["dropped_frames"] = position.dropped_frame_count
        if self._is_finished or self._is_closed:
            summary["status"] = SourceState.CLOSED.value
        elif self._gap_merger.is_paused:
            summary["status"] = MOVED_STATUS
        tracker_seconds = self._result.tracker_seconds if self._result else 0
        summary |= self._gaps.get_totals() | self._gaps.get_camera_totals()
        summary["tracker_fps"] = self._frame_count / tracker_seconds if tracker_seconds else 0.0
        summary |= self._log.summarize_counts(state.lines, new_crossings, active_ships)
        final_sources = self.final_summary_sources if self._is_finished else []
        for get_summary in (*self.summary_sources, *final_sources):
            summary |= get_summary()
        return summary

    def _refresh_report(self, *, force: bool) -> None:
        if not force and time.monotonic() < self._next_report_time:
            return
        self._next_report_time = time.monotonic() + REPORT_INTERVAL_SECONDS
        self._write_active_thumbnails(self._active_tracks)
        scene = None
        if self._result and self._frame:
            scene = Scene(self._frame.image, self._roi_mask, self._result.traffic, self.id_offset)
        time_range = self._state.start_time or 0, self._clock.convert_time(self._time)
        self._report.write_report(self._write_directory, self.summary, time_range, scene)

    def _write_thumbnail(self, track: TrackSnapshot) -> str:
        if not self._write_thumbnails:
            return ""
        return self._report.write_thumbnail(self._write_directory, track)

    def _write_active_thumbnails(self, track_ids: Iterable[int]) -> None:
        """After a kill, the rows of the ships that were in view refer to these."""
        for track_id in track_ids if self._source.live else ():
            self._write_thumbnail(self._active_tracks[track_id])

    def _commit_replay(self) -> None:
        """Replace the existing files by the replayed ones, which now reach as far."""
        self._write_checkpoint()
        self._refresh_report(force=True)
        # Open files follow the rename, but a video's path must stay valid until it is closed.
        commit_replayed_files(self.directory, excluded_path=self.video_path)
        self._write_directory, self._replay_end = self.directory, None

    def _remove_replay_directory(self) -> None:
        if self._is_replay:
            if self._replay_end is None:
                commit_replayed_files(self.directory)
            shutil.rmtree(self.directory / REPLAY_DIRECTORY)

    def _complete_run(self) -> None:
        status = self._source.get_status()
        if self._replay_end is not None:
            raise (StoppedError if status.is_interrupted else InputError)(
                f"{self.directory}: is unchanged, since the run ended before frame "
                f"{self._replay_end}, which its results reach"
            )
        if not self._source.live:
            is_read = status.is_complete or self._source.duration == float("inf")
            self._state.recordings[-1].is_complete = is_read and not status.is_interrupted
        self._state.position = self._get_position()
        write_state(self.directory, self._state)
