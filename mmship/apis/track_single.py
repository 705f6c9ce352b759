"""`mmship follow`: single-object tracking of one ship."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from threading import Event
from time import perf_counter
from typing import Any

import numpy as np

from mmship.io.otb import read_boxes
from mmship.io.video.base import StreamGap
from mmship.io.video.factory import open_video_source
from mmship.io.video.frame import Frame
from mmship.pipeline.runner import run_pipeline
from mmship.pipeline.sinks.base import Sink
from mmship.pipeline.sinks.clock import OutputClock
from mmship.pipeline.sinks.gaps import GAPS_FILE, GapLog
from mmship.pipeline.sinks.single_track import (
    FOLLOW_FILES,
    FollowFileSink,
    FollowResult,
    FollowSummarySink,
)
from mmship.pipeline.sinks.source_status import SUMMARY_FILE, list_input_files
from mmship.pipeline.sinks.video import VIDEO_FILE, VIDEO_PATTERNS, VideoSink
from mmship.structures.bbox import Array, xywh_to_xyxy
from mmship.tracking.sot.base import TrackState
from mmship.tracking.sot.tracker import Follower
from mmship.utils.constants import DEFAULT_TRACKER, DEFAULT_VIDEO_LIMIT_GB
from mmship.utils.errors import InputError, MMShipError
from mmship.utils.fileio import PathLike, write_json
from mmship.utils.logging import logger
from mmship.utils.output_directory import create_output_directory, lock_output_directories
from mmship.utils.validation import check_range
from mmship.visualization.boxes import PALETTE, draw_box

OUTPUT_FILES = (*FOLLOW_FILES, SUMMARY_FILE, *VIDEO_PATTERNS, GAPS_FILE)
STATE_COLORS = {
    TrackState.TRACKED: PALETTE[1],
    TrackState.OCCLUDED: PALETTE[0],
    TrackState.LOST: PALETTE[5],
}


@dataclass(frozen=True, slots=True)
class FollowReport:
    summary: dict[str, Any]  # As in summary.json.
    error_message: str | None  # Why frames are missing, if the video is corrupt or truncated.
    folder: Path


@lock_output_directories
def follow(
    source: PathLike | int,
    box: Sequence[float] | None = None,
    out: PathLike | None = None,
    *,
    tracker: str = DEFAULT_TRACKER,
    truth: PathLike | None = None,
    fps: float | None = None,
    ca_file: PathLike | None = None,
    duration: float | None = None,
    seed: int = 0,
    draw: bool = True,
    video_limit: float = DEFAULT_VIDEO_LIMIT_GB,
    overwrite: bool = False,
    stop: Event | None = None,
) -> FollowReport:
    """Track the ship that the first frame of `source` shows in `box` (x, y, width, height).

    Args:
        source: As for `track`, and so are `fps`, `ca_file`, `duration`, `video_limit` and `stop`.
        truth: A file with each frame's ground-truth box, to evaluate against. Its first box is
            the default for `box`.
    """
    check_range("video-limit", video_limit, 0.0001, 10**6)
    follower = Follower(tracker, seed)
    gt_boxes = read_boxes(Path(truth)) if truth else None
    if box is None and (gt_boxes is None or np.isnan(gt_boxes[0]).any()):
        raise InputError("give the ship's box in the first frame, as --box X,Y,W,H")
    summary: dict[str, Any] = {}
    with ExitStack() as stack:
        video_source = stack.enter_context(
            open_video_source(source, fps, duration, stop, ca_file=ca_file)
        )
        if video_source.live and truth:
            raise InputError(f"{truth}: cannot be matched to a live source's frames")

        @cache
        def open_outputs() -> tuple[Path, FollowSummarySink, GapLog | None]:
            """Called for the first frame, or before it if a live source is down."""
            input_paths = list_input_files(video_source, out, truth)
            directory = create_output_directory(
                out, "follow", OUTPUT_FILES, overwrite=overwrite, inputs=input_paths, clear=True
            )
            gaps = None
            if video_source.live:
                gaps = stack.enter_context(closing(GapLog(directory, OutputClock(video_source))))
            plot_directory = directory if draw else None
            return directory, FollowSummarySink(video_source, tracker, plot_directory), gaps

        def write_summary() -> None:
            directory, summary_sink, gaps = open_outputs()
            summary.update(summary_sink.summarize_run(gt_boxes))
            summary.update(gaps.get_totals() if gaps else {})
            summary.update(video_sink.get_summary() if video_sink else {})
            write_json(directory / SUMMARY_FILE, summary)

        def record_gap(gap: StreamGap) -> None:
            if video_source.live and (gaps := open_outputs()[2]):
                gaps.record_source_gap(gap)
                write_summary()

        video_sink: VideoSink[FollowResult] | None = None
        video_source.on_gap = record_gap
        frames = iter(video_source)
        try:
            first_frame = next(frames)
        except MMShipError:
            video_source.close()
            if summary:  # A live source was down throughout.
                write_summary()
            raise
        if gt_boxes is not None:
            gt_boxes = gt_boxes * (video_source.display_scale * 2)
            box = gt_boxes[0].tolist() if box is None else box
        first_estimate = follower.init(first_frame.image, box if box is not None else ())
        directory, summary_sink, _ = open_outputs()
        file_sink = stack.enter_context(closing(FollowFileSink(directory, video_source)))
        sinks: list[Sink[FollowResult]] = [file_sink, summary_sink]
        if draw:
            video_sink = VideoSink(video_source, directory / VIDEO_FILE, video_limit, _draw_result)
            sinks.append(stack.enter_context(closing(video_sink)))

        def process_frame(frame: Frame, _: None) -> FollowResult:
            if frame is first_frame:
                return FollowResult(frame, first_estimate, 0.0)
            image, start = frame.image, perf_counter()
            return FollowResult(frame, follower.track(image), perf_counter() - start)

        def finish_run() -> None:
            if video_sink:
                video_sink.close()  # The summary has its error.
            write_summary()

        inputs = ((frame, None) for frame in chain([first_frame], frames))
        run_pipeline(
            video_source, inputs, process_frame, sinks, title="following", finish=finish_run
        )

    status = video_source.get_status()
    if gt_boxes is not None and status.is_complete and len(gt_boxes) != summary["frames"]:
        logger.warning("%s has %d boxes for %d frames", truth, len(gt_boxes), summary["frames"])
    return FollowReport(summary, status.error_message, directory)


def _draw_result(image: Array, result: FollowResult) -> Array:
    canvas, estimate = image.copy(), result.estimate
    caption = f"{estimate.state} {estimate.quality:.2f}"
    draw_box(canvas, xywh_to_xyxy(np.array(estimate.box)), caption, STATE_COLORS[estimate.state])
    return canvas
