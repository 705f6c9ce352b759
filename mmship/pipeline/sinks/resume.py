"""Decides how a run of `mmship track` continues the results in its output directory."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from mmship.analytics.line_crossing import create_counting_line
from mmship.io.video.base import VideoSource
from mmship.io.video.frame import Frame
from mmship.pipeline.sinks.clock import OutputClock
from mmship.pipeline.sinks.files import ROW_FILES, TRACKS_FILE
from mmship.pipeline.sinks.recovery import load_state, rebuild_state, restore_rows
from mmship.pipeline.sinks.run_state import (
    STATE_FILE,
    Position,
    RecordingContent,
    RecordingRun,
    RunState,
    get_file_sizes,
    list_contents,
)
from mmship.pipeline.sinks.source_status import SUMMARY_FILE
from mmship.utils.errors import InputError
from mmship.utils.fileio import wrap_write_errors
from mmship.utils.logging import logger

REPLAY_DIRECTORY = ".replay"
MAX_OVERLAP_SECONDS = 5.0  # Consecutive files of one recorder overlap by a few frames.

type Lines = Sequence[Sequence[float]]


@dataclass(frozen=True, slots=True)
class RunPlan:
    """Where a run starts.

    The tracker's state is not stored, so an unfinished recording is replayed from its first frame.
    The replay writes to `REPLAY_DIRECTORY` until it has reproduced the existing rows.

    Attributes:
        state: The state before the run's first frame.
        replay_end: For a replay, the frame number that the existing rows reach.
    """

    state: RunState
    replay_end: int | None = None


def plan_run(
    directory: Path,
    source: VideoSource,
    first_frame: Frame | None,
    lines: Lines,
    classes: Sequence[str],
) -> RunPlan | None:
    """Prepare `directory`, which may be empty. Return None if it has all results of `source`.

    Args:
        first_frame: None if a live source is down.
    """
    clock = OutputClock(source)
    contents = list_contents(source, first_frame) if first_frame and not source.live else []
    has_summary = (directory / SUMMARY_FILE).exists()
    if (directory / STATE_FILE).exists():
        state = load_state(directory, clock)
    elif has_summary or get_file_sizes(directory).get(TRACKS_FILE):
        state = rebuild_state(directory, clock, classes, contents)
        if not has_summary:  # The lines were not recorded.
            state.lines = _resolve_lines(lines, first_frame.size if first_frame else None)
    else:
        state = RunState(bool(source.start_time), source.fps)
    if state.has_clock != bool(source.start_time):
        cause = (
            "has wall-clock times, so the recording needs --start-time"
            if state.has_clock
            else "has times in seconds, which wall-clock times cannot continue; change --out"
        )
        raise InputError(f"{directory}: {cause}")
    update_view(directory, state, first_frame, lines)
    shutil.rmtree(directory / REPLAY_DIRECTORY, ignore_errors=True)

    start_time = source.start_time.timestamp() if source.start_time else None
    run = RecordingRun([content.create_fingerprint() for content in contents], start_time)
    earlier_runs = _find_earlier_runs(state, contents, start_time)
    if not earlier_runs:
        _check_start_time(directory, clock, state.position)
        if state.position.time is not None:
            restore_rows(directory, state)
        position = replace(state.position, file_sizes=get_file_sizes(directory))
        state.recordings += [run] if contents else []
        return RunPlan(_start_run(state, source, position, position if contents else None))

    last_run = state.recordings[-1]
    origin = state.replay_origin if earlier_runs[-1] is last_run else None
    counted = {tuple(item) for run in earlier_runs if run.is_complete for item in run.inputs}
    is_intact = has_summary and state.position.file_sizes == get_file_sizes(directory)
    if counted.issuperset(run.inputs) and (is_intact or not origin):
        logger.info("%s already has the results of %s.", directory, source.name)
        return None
    if not origin or len(earlier_runs) > 1 or not _is_continuation(contents, last_run):
        raise InputError(
            f"{directory}: has results for a part of {source.name}; repeat the recordings of the "
            "last run in their order, or give only new ones"
        )
    _copy_rows(directory, origin)
    replay_end = state.position.frame_number
    state.recordings[-1] = run
    logger.info("Replaying %d frames to restore the tracks.", replay_end - origin.frame_number)
    return RunPlan(_start_run(state, source, origin, origin), replay_end)


def update_view(directory: Path, state: RunState, first_frame: Frame | None, lines: Lines) -> None:
    """Store the lines and the frame size in `state`. Reject any that its counts do not refer to."""
    size = list(first_frame.size) if first_frame else state.frame_size
    if state.position.frame_count and state.lines and state.frame_size not in (None, size):
        old_size, new_size = ("x".join(map(str, sides or ())) for sides in (state.frame_size, size))
        raise InputError(
            f"{directory}: its lines refer to {old_size} frames, not {new_size}; change --out"
        )
    resolved_lines = _resolve_lines(lines, size)
    if state.position.frame_count and resolved_lines != state.lines:
        options = " ".join(f"--line {','.join(f'{v:.10g}' for v in line)}" for line in state.lines)
        raise InputError(
            f"{directory}: was counted with {options or 'no --line'}; resume with the same lines, "
            "or change --out"
        )
    state.lines, state.frame_size = resolved_lines, size


def _resolve_lines(lines: Lines, size: Sequence[int] | None) -> list[list[float]]:
    if not size:
        return [np.asarray(line, float).tolist() for line in lines]
    return [list(astuple(create_counting_line(line, (size[0], size[1])))) for line in lines]


def _start_run(
    state: RunState, source: VideoSource, position: Position, origin: Position | None
) -> RunState:
    return replace(
        state, fps=source.fps, position=position, replay_origin=origin, crossings=(), ships=()
    )


def _find_earlier_runs(
    state: RunState, contents: Sequence[RecordingContent], start_time: float | None
) -> list[RecordingRun]:
    """Return the runs with the same start time that read any of `contents`."""
    return [
        run
        for run in state.recordings
        if run.start_time == start_time
        and any(content.starts_with(item) for content in contents for item in run.inputs)
    ]


def _is_continuation(contents: Sequence[RecordingContent], run: RecordingRun) -> bool:
    return len(contents) >= len(run.inputs) and all(
        map(RecordingContent.starts_with, contents, run.inputs)
    )


def _check_start_time(directory: Path, clock: OutputClock, position: Position) -> None:
    source = clock.source
    if source.live or not source.start_time or position.time is None:
        return
    if clock.convert_time(0) < position.time - MAX_OVERLAP_SECONDS:
        raise InputError(
            f"{directory}: has results until {clock.format_time(position.time)}, but "
            f"{source.name} starts at {source.format_timestamp(0)}; check --start-time"
        )


def _copy_rows(directory: Path, origin: Position) -> None:
    """Create the replay directory, with the rows that precede `origin`."""
    with wrap_write_errors(replay_directory := directory / REPLAY_DIRECTORY):
        replay_directory.mkdir()
        for name in ROW_FILES:
            if (size := origin.file_sizes.get(name)) and (directory / name).exists():
                path = shutil.copyfile(directory / name, replay_directory / name)
                os.truncate(path, min(size, path.stat().st_size))


def commit_replayed_files(directory: Path, *, excluded_path: Path | None = None) -> None:
    """Move the files of the replay directory over those in `directory`, the state last."""
    replay_directory = directory / REPLAY_DIRECTORY
    paths = set(replay_directory.rglob("*.*")) - {excluded_path}
    for path in sorted(paths, key=lambda path: path.name == STATE_FILE):
        with wrap_write_errors(target := directory / path.relative_to(replay_directory)):
            target.parent.mkdir(exist_ok=True)
            path.replace(target)
