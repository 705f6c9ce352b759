"""`mmship track`: track and count every ship in a video, a stream or a camera feed."""

__lazy_modules__ = ["mmship.apis.detector", "mmship.pipeline.sinks.mot_metrics"]

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any

from mmship.analytics.events import RunContext
from mmship.analytics.line_crossing import create_counting_line
from mmship.analytics.roi_mask import RoiMask
from mmship.apis.detector import Detector
from mmship.io.mot_challenge import read_detections, read_ground_truth
from mmship.io.video.base import StreamGap
from mmship.io.video.factory import open_video_source
from mmship.io.video.frame import Frame
from mmship.pipeline.prefetch import detect_key_frames
from mmship.pipeline.roi_detector import DetectFunction, crop_detector_to_mask
from mmship.pipeline.runner import run_pipeline
from mmship.pipeline.sinks.base import Sink
from mmship.pipeline.sinks.files import CROSSINGS_FILE
from mmship.pipeline.sinks.mot_metrics import MOTMetricsSink
from mmship.pipeline.sinks.recovery import read_summary
from mmship.pipeline.sinks.report import REPORT_FILE
from mmship.pipeline.sinks.resume import plan_run
from mmship.pipeline.sinks.run_state import STATE_FILE
from mmship.pipeline.sinks.source_status import list_input_files
from mmship.pipeline.sinks.track_output import TRACK_FILE_PATTERNS, TrackOutputSink
from mmship.pipeline.sinks.video import VIDEO_PATTERNS, VideoSink
from mmship.pipeline.tracking_pipeline import TrackingPipeline, TrackingResult
from mmship.structures.bbox import Array, Size
from mmship.structures.instances import Detections
from mmship.tracking.mot.tracker import Tracker, get_low_score_threshold, warm_up_tracker
from mmship.utils.constants import BUNDLED_WEIGHTS_NAME, DEFAULT_MIN_SCORE, DEFAULT_VIDEO_LIMIT_GB
from mmship.utils.errors import InputError
from mmship.utils.fileio import PathLike
from mmship.utils.logging import logger
from mmship.utils.output_directory import (
    create_output_directory,
    find_resume_directory,
    lock_output_directories,
)
from mmship.utils.validation import check_range
from mmship.visualization.tracks import draw_tracks

MAX_LINES = 32
OUTPUT_FILES = (*TRACK_FILE_PATTERNS, *VIDEO_PATTERNS)
RESUME_ADVICE = "add --resume to continue these results, or change --out"


@dataclass(frozen=True, slots=True)
class TrackReport:
    summary: dict[str, Any]  # As in summary.json.
    error_message: str | None  # Why frames are missing, if the video is corrupt or truncated.
    folder: Path


@lock_output_directories
def track(
    source: PathLike | int | Sequence[PathLike],
    weights: PathLike | None = None,
    out: PathLike | None = None,
    *,
    lines: Iterable[Sequence[float]] = (),
    mask: PathLike | None = None,
    detections: PathLike | None = None,
    truth: PathLike | None = None,
    detect_every: int | None = None,
    min_score: float = DEFAULT_MIN_SCORE,
    size: Size | None = None,
    tile: bool = False,
    device: str | None = None,
    backend: str | None = None,
    config: PathLike | None = None,
    fps: float | None = None,
    start_time: datetime | str | Sequence[datetime | str] | None = None,
    ca_file: PathLike | None = None,
    duration: float | None = None,
    draw: bool = True,
    video: bool = True,
    video_limit: float = DEFAULT_VIDEO_LIMIT_GB,
    resume: bool = False,
    overwrite: bool = False,
    stop: Event | None = None,
) -> TrackReport:
    """Write each ship's track, its crossings of `lines` (x1, y1, x2, y2), and a report.

    A live source runs until `stop` is set or `duration` has elapsed. A `KeyboardInterrupt` is
    re-raised after the files are completed.

    Args:
        source: A video file, a directory of frames, a stream URL or a camera index; or a
            list of consecutive recordings of one camera.
        mask: An image of the view, in which black marks the regions to exclude.
        detections: A MOTChallenge file or a `detections.jsonl`, instead of `weights`.
        truth: A MOTChallenge file of ground-truth tracks, to evaluate against.
        detect_every: Run the detector on one frame of this many. The tracker fills the others.
            By default the rate adapts to the scene, or with `detections` is every frame.
        min_score: The score that a detection needs to start a track.
        fps: Replaces a recording's own frame rate.
        start_time: The wall-clock time of the first frame, or of each recording's first frame.
        ca_file: A PEM certificate to trust for https and rtsps.
        draw: Write thumbnails, and unless `video` is false, the annotated video.
        video_limit: In GB, for a live source. The oldest segments are deleted.
        resume: Continue the results in `out`, if it has any, or by default the newest ones.
    """
    lines = list(lines)
    check_range("the number of lines", len(lines), 0, MAX_LINES)
    check_range("detect-every", detect_every, 1, 1000)
    check_range("video-limit", video_limit, 0.0001, 10**6)
    if weights and detections:
        raise InputError(f"{detections}: give either --detections or --weights")
    if resume and overwrite:
        raise InputError("give either --resume or --overwrite")
    if resume and not out:
        out = find_resume_directory(None, "track", CROSSINGS_FILE)
    is_mot_text = bool(detections) and not str(detections).lower().endswith(".jsonl")
    # Detections in a MOTChallenge file keep their origin, so the ground truth must too.
    gt_table = read_ground_truth(Path(truth), not is_mot_text) if truth else None
    detection_table = read_detections(Path(detections)) if detections else None
    if detection_table:
        classes, detect_every = detection_table.classes, detect_every or 1

        def detect_frame(frame: Frame) -> Detections:
            return display_table.get_detections(frame.number)
    else:
        detector = Detector(
            weights or BUNDLED_WEIGHTS_NAME,
            min_score=get_low_score_threshold(min_score),
            size=size,
            device=device,
            config=config,
            backend=backend,
            tile=tile,
            parallel=(detect_every or 1) < 3,
        )
        classes = detector.classes

        def detect_frame(frame: Frame) -> Detections:
            return detect_image(frame.image)

    warm_up_tracker()
    with ExitStack() as stack:
        video_source = stack.enter_context(
            open_video_source(source, fps, duration, stop, start_time=start_time, ca_file=ca_file)
        )
        if video_source.live and (detection_table or gt_table):
            raise InputError(f"{detections or truth}: cannot be matched to a live source's frames")

        @cache
        def open_directory() -> Path:
            input_paths = list_input_files(video_source, out, weights, mask, detections, truth)
            return _create_directory(out, input_paths, resume=resume, overwrite=overwrite)

        @cache
        def open_output_sink() -> TrackOutputSink | None:
            """Called for the first frame, or before it if a live source is down."""
            directory = open_directory()
            if not (plan := plan_run(directory, video_source, first_frame, lines, classes)):
                return None
            sink = TrackOutputSink(directory, video_source, plan, write_thumbnails=draw)
            if video_source.live:
                message = "Tracking %s until Ctrl-C. Current results: %s"
                logger.info(message, video_source.name, directory / REPORT_FILE)
            return stack.enter_context(closing(sink))

        def record_gap(gap: StreamGap) -> None:
            if (first_frame or video_source.live) and (sink := open_output_sink()):
                sink.record_gap(gap)

        first_frame: Frame | None = None
        video_source.on_gap = record_gap
        frames = iter(video_source)
        first_frame = next(frames)
        frame_size = first_frame.size
        counting_lines = [create_counting_line(line, frame_size) for line in lines]
        roi_mask = RoiMask(Path(mask), frame_size) if mask else None
        if not detection_table:
            detect_image: DetectFunction = detector
            if roi_mask and not detect_every:
                detect_image = crop_detector_to_mask(detector, detector.preprocessor, roi_mask)
        pipeline = TrackingPipeline(
            Tracker(min_score, min(video_source.fps, 1000)),
            classes,
            frame_size,
            lines=counting_lines,
            roi_mask=roi_mask,
            context=RunContext(video_source.name, video_source.get_wall_clock_time),
            detect_every=detect_every,
        )

        if not (output_sink := open_output_sink()):
            return TrackReport(read_summary(open_directory()), None, open_directory())
        output_sink.start_run(first_frame, lines, roi_mask)
        if detection_table:  # MOTChallenge boxes are in stored pixels.
            scale = video_source.display_scale if is_mot_text else (1, 1)
            display_table = detection_table.scale_boxes(scale)
        sinks: list[Sink[TrackingResult]] = [output_sink]
        if gt_table:
            sinks.append(
                metrics_sink := MOTMetricsSink(gt_table.scale_boxes(video_source.display_scale))
            )
            output_sink.final_summary_sources.append(metrics_sink.compute_metrics)
        if draw and video:
            draw_result = partial(_draw_result, output_sink.id_offset, output_sink.earlier_totals)
            video_sink = VideoSink(video_source, output_sink.video_path, video_limit, draw_result)
            sinks.insert(0, stack.enter_context(closing(video_sink)))  # The summary has its error.
            output_sink.summary_sources.append(video_sink.get_summary)

        def finish_run() -> None:
            result = pipeline.finish()
            for sink in sinks:
                sink.write(result)

        inputs = detect_key_frames(
            video_source, chain([first_frame], frames), detect_frame, pipeline
        )
        run_pipeline(
            video_source, inputs, pipeline.process_frame, sinks, title="tracking", finish=finish_run
        )

    status, summary = video_source.get_status(), output_sink.summary
    for path, table in ((detections, detection_table), (truth, gt_table)):
        if status.is_complete and table and table.last_frame > output_sink.last_frame_number:
            logger.warning("%s has rows up to frame %d, past the video", path, table.last_frame)
    return TrackReport(summary, status.error_message, output_sink.directory)


def _create_directory(
    out: PathLike | None, input_paths: Sequence[Path], *, resume: bool, overwrite: bool
) -> Path:
    """With `resume`, keep the results of an earlier run, and reject any other existing results."""
    has_run = bool(out and any(Path(out, name).exists() for name in (STATE_FILE, CROSSINGS_FILE)))
    return create_output_directory(
        out,
        "track",
        OUTPUT_FILES,
        overwrite=overwrite or (resume and has_run),
        inputs=input_paths,
        clear=overwrite,
        advice=RESUME_ADVICE if has_run else "change --out",
    )


def _draw_result(
    id_offset: int,
    earlier_totals: Mapping[tuple[int, str], int],
    image: Array,
    result: TrackingResult,
) -> Array:
    if not result.tracks:
        return image
    return draw_tracks(image, result.tracks, result.traffic, id_offset, earlier_totals)
