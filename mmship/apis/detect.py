"""`mmship detect`: detect ships in images, directories, videos and streams."""

__lazy_modules__ = ["mmship.io.video.factory", "mmship.pipeline.sinks.video"]

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from threading import Event

from mmship.apis.detector import Detector
from mmship.inference.bundled_weights import BUNDLED_CHECKPOINTS
from mmship.io.image import read_image, write_image
from mmship.io.input_discovery import InputSource, find_sources
from mmship.io.video.base import MAX_FPS, MIN_FPS, VideoSource
from mmship.io.video.factory import open_video_source
from mmship.io.video.frame import Frame
from mmship.pipeline.prefetch import detect_frames
from mmship.pipeline.runner import run_pipeline
from mmship.pipeline.sinks.base import Sink
from mmship.pipeline.sinks.clock import OutputClock
from mmship.pipeline.sinks.detections import DETECTIONS_FILE, DetectionFileSink, DetectionResult
from mmship.pipeline.sinks.gaps import GAPS_FILE, GapLog
from mmship.pipeline.sinks.video import VideoSink
from mmship.structures.bbox import Array, Size
from mmship.structures.instances import Detections
from mmship.utils.concurrency import map_in_threads
from mmship.utils.constants import BUNDLED_WEIGHTS_NAME, DEFAULT_MIN_SCORE, DEFAULT_VIDEO_LIMIT_GB
from mmship.utils.errors import InputError, StoppedError
from mmship.utils.fileio import PathLike
from mmship.utils.logging import create_progress_bar
from mmship.utils.output_directory import create_output_directory, lock_output_directories
from mmship.utils.validation import check_range
from mmship.visualization.boxes import draw_detections

ANNOTATED_DIRECTORY = "annotated"
OUTPUT_FILES = (DETECTIONS_FILE, ANNOTATED_DIRECTORY)
MAX_CPU_IMAGE_COUNT = 200  # A CPU processes this many within torch's start-up time on a GPU.


@dataclass(slots=True)
class DetectReport:
    folder: Path
    image_count: int = 0
    frames: int = 0  # Of all videos.
    ships: int = 0  # Boxes: a ship in a video counts in each frame.
    failures: list[str] = field(default_factory=list)  # One per file that was not read completely.
    dropped_frames: int = 0  # Of a live source, to keep up with it.
    interrupted: bool = False  # Whether `stop` left images or frames unprocessed.

    def as_dict(self) -> dict[str, object]:
        """Return the object that `detect --json` prints."""
        return {
            "photos": self.image_count,
            "frames": self.frames,
            "ships": self.ships,
            "failures": self.failures,
            "dropped_frames": self.dropped_frames,
            "interrupted": self.interrupted,
        }


@lock_output_directories
def detect(
    sources: PathLike | int | Iterable[PathLike | int],
    weights: PathLike = BUNDLED_WEIGHTS_NAME,
    out: PathLike | None = None,
    *,
    min_score: float = DEFAULT_MIN_SCORE,
    size: Size | None = None,
    tile: bool = False,
    device: str | None = None,
    backend: str | None = None,
    config: PathLike | None = None,
    fps: float | None = None,
    ca_file: PathLike | None = None,
    duration: float | None = None,
    draw: bool = True,
    video_limit: float = DEFAULT_VIDEO_LIMIT_GB,
    overwrite: bool = False,
    stop: Event | None = None,
) -> DetectReport:
    """Write `detections.jsonl` and annotated copies. An unreadable file is reported and skipped.

    The options are those of `Detector` and `track`.
    """
    check_range("video-limit", video_limit, 0.0001, 10**6)
    check_range("fps", fps, MIN_FPS, MAX_FPS)
    check_range("duration", duration, 0.001, 10**9)
    files = find_sources(sources)
    first_file, has_video = files[0], any(file.is_video for file in files)
    is_small_job = not has_video and len(files) <= MAX_CPU_IMAGE_COUNT
    if weights in BUNDLED_CHECKPOINTS and is_small_job and not backend:
        device = device or "cpu"
    detector = Detector(
        weights,
        min_score=min_score,
        size=size,
        device=device,
        config=config,
        backend=backend,
        tile=tile,
        parallel=len(files) > 1 or has_video,
    )
    stop, single_video = stop or Event(), None

    def open_video(file: InputSource) -> AbstractContextManager[VideoSource]:
        return open_video_source(file.location, fps, duration, stop, ca_file=ca_file)

    with ExitStack() as stack:
        if len(files) == 1 and has_video:  # A single bad input fails before any output exists.
            single_video = stack.enter_context(open_video(first_file))
        elif len(files) == 1:
            read_image(Path(first_file.location))
        input_paths = [Path(file.location) for file in files]
        is_live = single_video and single_video.live
        output_files = (*OUTPUT_FILES, GAPS_FILE) if is_live else OUTPUT_FILES
        directory = create_output_directory(
            out, "detect", output_files, overwrite=overwrite, inputs=input_paths
        )
        file_sink = stack.enter_context(closing(DetectionFileSink(directory, detector.classes)))
        report = DetectReport(directory)
        job = _DetectionJob(detector, report, file_sink, stop, draw, open_video, video_limit)
        if single_video:
            job.process_video(single_video, first_file)
        else:
            for is_video, group in groupby(files, lambda file: file.is_video):
                (job.process_videos if is_video else job.process_images)(list(group))
    report.image_count, report.frames = file_sink.image_count, file_sink.frame_count
    report.ships = file_sink.box_count
    if report.failures and not report.image_count + report.frames:
        suffix = f"; none of the {len(files)} files can be read" if len(files) > 1 else ""
        raise InputError(report.failures[0] + suffix)
    return report


@dataclass(slots=True)
class _DetectionJob:
    """Decodes and detects on several threads, and writes the results in input order."""

    detector: Detector
    report: DetectReport
    file_sink: DetectionFileSink
    stop: Event
    draw: bool
    open_video: Callable[[InputSource], AbstractContextManager[VideoSource]]
    video_limit: float

    def process_images(self, files: Sequence[InputSource]) -> None:
        with closing(map_in_threads(self._detect_image, self._iter_until_stop(files))) as results:
            for result in create_progress_bar(results, "detecting", len(files)):
                if isinstance(result, InputError):
                    self.report.failures.append(str(result))
                else:
                    self.file_sink.write(result)

    def process_videos(self, files: Sequence[InputSource]) -> None:
        for file in self._iter_until_stop(files):
            try:
                with self.open_video(file) as source:
                    self.process_video(source, file)
            except InputError as error:
                self.report.failures.append(str(error))
            except StoppedError:
                self.report.interrupted = True

    def process_video(self, source: VideoSource, file: InputSource) -> None:
        def create_result(frame: Frame, detections: Detections) -> DetectionResult:
            timestamp = source.format_timestamp(frame.time) if source.live else None
            return DetectionResult(source.name, detections, frame, timestamp)

        report, path = self.report, self._get_output_path(file)
        with ExitStack() as stack:
            if source.live:
                gaps = stack.enter_context(closing(GapLog(report.folder, OutputClock(source))))
                source.on_gap = gaps.record_source_gap
            sinks: list[Sink[DetectionResult]] = [self.file_sink]
            if self.draw:
                video_sink = VideoSink(source, path, self.video_limit, self._draw_result)
                sinks.append(stack.enter_context(closing(video_sink)))
            inputs = detect_frames(source, lambda frame: self.detector(frame.image))
            run_pipeline(source, inputs, create_result, sinks, title=path.name)
        status = source.get_status()
        report.dropped_frames += status.dropped_frame_count
        report.interrupted |= status.is_interrupted
        report.failures += filter(None, [status.error_message])

    def _iter_until_stop(self, files: Sequence[InputSource]) -> Iterable[InputSource]:
        for file in files:
            if self.stop.is_set():
                self.report.interrupted = True
                return
            yield file

    def _detect_image(self, file: InputSource) -> DetectionResult | InputError:
        try:
            image = read_image(Path(file.location))
        except InputError as error:
            return error
        result = DetectionResult(file.location, self.detector(image))
        if self.draw:
            write_image(self._get_output_path(file), self._draw_result(image, result))
        return result

    def _draw_result(self, image: Array, result: DetectionResult) -> Array:
        return draw_detections(image, result.detections, self.detector.classes)

    def _get_output_path(self, file: InputSource) -> Path:
        return self.report.folder / ANNOTATED_DIRECTORY / file.output_name
