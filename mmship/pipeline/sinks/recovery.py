"""Restores the state of a directory whose run may have been killed."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from mmship.io.row_writer import RowWriter, read_rows
from mmship.io.video.base import VideoSource
from mmship.pipeline.sinks.clock import OutputClock, parse_time
from mmship.pipeline.sinks.files import (
    THUMBNAIL_PATH_FORMAT,
    TRACKS_FILE,
    CrossingRow,
    ShipRow,
    TrafficLog,
    read_crossings,
    read_ships,
)
from mmship.pipeline.sinks.gaps import GAP_COLUMNS, GAPS_FILE, parse_gap
from mmship.pipeline.sinks.report import REPORT_FILE
from mmship.pipeline.sinks.run_state import (
    MAX_STATE_MB,
    Position,
    RecordingContent,
    RecordingRun,
    RunState,
    get_file_sizes,
    read_state,
)
from mmship.pipeline.sinks.source_status import SUMMARY_FILE
from mmship.utils.errors import InputError
from mmship.utils.fileio import read_bytes

_REPORT_END_PATTERN = re.compile(rb"<p>From [\d: -]+ to ([\d: -]+) \(UTC([+-]\d{4})\)")


def load_state(directory: Path, clock: OutputClock) -> RunState:
    """Read `resume.json`, and advance it by the rows of `tracks.txt` that followed it."""
    state = read_state(directory)
    position = state.position
    spans = _read_track_spans(directory, position.file_sizes.get(TRACKS_FILE, 0))
    frame_number = max([position.frame_number, *(last for _, last in spans.values())])

    def estimate_time(number: int) -> float:
        return (position.time or 0) + (number - position.frame_number) / state.fps

    state.ships = [
        ship._replace(last_frame=last, last_time=clock.format_time(estimate_time(last)))
        if (last := spans.get(ship.id, (0, 0))[1]) > ship.last_frame
        else ship
        for ship in state.ships
    ]
    state.position = replace(
        position,
        frame_count=position.frame_count + frame_number - position.frame_number,
        frame_number=frame_number,
        track_id=max([position.track_id, *spans]),
    )
    if position.time is not None:
        time = max([estimate_time(frame_number), *_read_gap_ends(directory)])
        state.position = replace(state.position, time=time)
    return state


def restore_rows(directory: Path, state: RunState) -> None:
    """Append the rows of `state` that are missing, such as those of the ships that were in view."""
    missing_ids = {ship.id for ship in state.ships} - {ship.id for ship in read_ships(directory)}
    missing_crossings = dict.fromkeys(state.crossings)
    for row in read_crossings(directory):
        missing_crossings.pop(row, None)
    ships = []
    for ship in state.ships:
        if ship.id in missing_ids:
            thumbnail = THUMBNAIL_PATH_FORMAT.format(ship.id)
            ships.append(ship._replace(thumbnail=thumbnail * (directory / thumbnail).is_file()))
    with closing(TrafficLog(directory, sync=True)) as log:
        log.add_crossings(list(missing_crossings))
        log.add_ships(ships)
        log.sync_rows()
    with RowWriter(directory / GAPS_FILE, GAP_COLUMNS, append=True):
        pass  # Opening removes an incomplete last line.


def read_summary(directory: Path) -> dict[str, Any]:
    """Return the `summary.json` of `track`, or an empty dict if there is none."""
    if not (path := directory / SUMMARY_FILE).exists():
        return {}
    try:
        summary = dict(json.loads(read_bytes(path, MAX_STATE_MB)))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from error
    if not {"source", "frames", "ships", "lines"} <= summary.keys():
        raise InputError(f"{path}: not a summary of `mmship track`; change --out")
    return summary


def rebuild_state(
    directory: Path,
    clock: OutputClock,
    classes: Sequence[str],
    contents: Sequence[RecordingContent],
) -> RunState:
    """Derive the state of a directory with no `resume.json`, as mmship 0.3 wrote it.

    Args:
        classes: The detector's. A ship with no row and no crossing has no recorded class.
        contents: The recordings that are about to be read, if any.
    """
    summary, source = read_summary(directory), clock.source
    crossings, ships = list(read_crossings(directory)), list(read_ships(directory))
    spans = _read_track_spans(directory, 0)
    has_clock = "started" in summary
    start_time = parse_time(summary["started"]) if has_clock else 0.0
    # `tracks.txt` has no times, so they are interpolated between these frames.
    times = {1: start_time} | {row.frame: parse_time(row.time) for row in crossings}
    for ship in ships:
        times[ship.first_frame] = parse_time(ship.first_time)
        times[ship.last_frame] = parse_time(ship.last_time)
    if has_clock and (report_end := _read_report_end(directory)):
        times.setdefault(summary["frames"], max(report_end, *times.values()))
    frame_number = max(summary.get("frames", 0), *times, *(last for _, last in spans.values()))
    last_known, elapsed = max(times), times[max(times)] - start_time - summary.get("gap_seconds", 0)
    fps = (last_known - 1) / elapsed if last_known > 1 and elapsed > 0 else source.fps
    times[frame_number] = times[last_known] + (frame_number - last_known) / fps
    known_frames, known_times = np.array(sorted(times.items())).T

    crossings_by_id = defaultdict[int, list[CrossingRow]](list)
    for row in crossings:
        crossings_by_id[row.id].append(row)
    unfinished_ships = []
    for track_id in sorted(spans.keys() - {ship.id for ship in ships}):
        start, end = map(clock.format_time, np.interp(spans[track_id], known_frames, known_times))
        class_name = classes[0] if len(classes) == 1 else "unknown"
        ship = ShipRow(track_id, class_name, start, end, *spans[track_id])
        if rows := crossings_by_id[track_id]:
            ship = ship._replace(
                class_name=rows[-1].class_name, direction=rows[-1].direction, crossings=len(rows)
            )
        unfinished_ships.append(ship)

    state = RunState(
        has_clock,
        fps,
        start_time,
        [line["line"] for line in summary.get("lines", [])],
        position=Position(
            frame_number,
            frame_number,
            summary.get("dropped_frames", 0),
            max([0, *spans, *crossings_by_id, *(ship.id for ship in ships)]),
            max([times[frame_number], *_read_gap_ends(directory)]),
            get_file_sizes(directory),
        ),
        ships=unfinished_ships,
    )
    if contents and not has_clock and _is_same_recording(summary.get("source"), source):
        is_complete = summary.get("frames", 0) == source.frame_count and not unfinished_ships
        state.recordings = [RecordingRun([contents[0].create_fingerprint()], None, is_complete)]
        state.replay_origin = Position()
    return state


def _is_same_recording(name: str | None, source: VideoSource) -> bool:
    """A run that was killed before its first summary left no name."""
    if name is None or name == source.name:
        return True
    return any(
        path.samefile(name) if Path(name).exists() else path.name == Path(name).name
        for path in source.input_paths[:1]
    )


def _read_track_spans(directory: Path, offset: int) -> dict[int, tuple[int, int]]:
    """Return the first and last frame of each id in `tracks.txt`, from the byte `offset` on."""
    spans: dict[int, tuple[int, int]] = {}
    rows = read_rows(directory / TRACKS_FILE, "", lambda row: (int(row[0]), int(row[1])), offset)
    for frame_number, track_id in rows:
        spans[track_id] = spans.get(track_id, (frame_number,))[0], frame_number
    return spans


def _read_gap_ends(directory: Path) -> list[float]:
    return [gap.end for gap in read_rows(directory / GAPS_FILE, GAP_COLUMNS, parse_gap)]


def _read_report_end(directory: Path) -> float | None:
    """Return the time of the last reported frame, which no other file of mmship 0.3 has."""
    path = directory / REPORT_FILE
    match = path.exists() and _REPORT_END_PATTERN.search(read_bytes(path, MAX_STATE_MB))
    return datetime.fromisoformat((match[1] + match[2]).decode()).timestamp() if match else None
