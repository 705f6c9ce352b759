"""Tracking and counting for one camera: frames and detections in, tracks and events out."""

from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

from mmship.analytics.events import RunContext, TrackEvent
from mmship.analytics.line_crossing import CountingLine
from mmship.analytics.roi_mask import RoiMask
from mmship.analytics.traffic_counter import TrafficCounter, TrafficSnapshot
from mmship.io.video.base import Frame
from mmship.pipeline.scheduler import DetectionScheduler
from mmship.structures.bbox import Size
from mmship.structures.instances import Detections, Tracks
from mmship.tracking.mot.tracker import Tracker


@dataclass(frozen=True, slots=True)
class TrackingResult:
    """The output for one frame. The pipeline never modifies it, and neither may a sink."""

    frame: Frame | None  # None, as are `tracks`, in the result of `TrackingPipeline.finish`.
    tracks: Tracks | None
    events: tuple[TrackEvent, ...]
    traffic: TrafficSnapshot
    tracker_seconds: float  # The total time spent in the tracker.


class TrackingPipeline:
    """Does no I/O and owns no detector or thread, so that many can share one process.

    Args:
        classes: The names that the detections' labels index.
        size: The (width, height) of every frame.
        context: The camera id, run id and clock of the events.
        detect_every: A fixed detection interval in frames, with the tracker run on every frame.
            If None, a `DetectionScheduler` chooses key frames, and the others are extrapolated.
    """

    def __init__(
        self,
        tracker: Tracker,
        classes: Sequence[str],
        size: Size,
        *,
        lines: Sequence[CountingLine] = (),
        roi_mask: RoiMask | None = None,
        context: RunContext | None = None,
        detect_every: int | None = 1,
    ) -> None:
        self._tracker, self._roi_mask = tracker, roi_mask
        self._counter = TrafficCounter(lines, classes, size, context)
        self._tracker_seconds = 0.0
        self._detect_every = detect_every or 1
        include_mask = roi_mask.include_mask if roi_mask else None
        self._scheduler = None if detect_every else DetectionScheduler(size, include_mask)

    def needs_detections(self, frame: Frame) -> bool:
        """Whether to run the detector on `frame`, which must be the next one to process."""
        if self._scheduler:
            return self._scheduler.is_key_frame(frame)
        return self.expects_detections(frame)

    def expects_detections(self, frame: Frame) -> bool:
        """Predict `needs_detections` for a later frame. Any thread may call this."""
        if self._scheduler:
            return self._scheduler.is_dense
        return (frame.number - 1) % self._detect_every == 0

    def process_frame(self, frame: Frame, detections: Detections | None) -> TrackingResult:
        """Advance by one frame. `detections` is None if the detector skipped it."""
        if self._roi_mask and detections is not None:
            detections = self._roi_mask.filter_detections(detections)
        start = perf_counter()
        if self._scheduler and detections is None:
            tracks, ended_ids = self._scheduler.skip_frame(frame), []
        else:
            tracks = self._tracker.update(frame.image, detections, frame.time)
            ended_ids = self._tracker.ended
            if self._scheduler:
                self._scheduler.update(frame, tracks)
        self._tracker_seconds += perf_counter() - start
        crossings = self._counter.update(frame, tracks)
        events = (*crossings, *self._counter.end_tracks(ended_ids))
        return TrackingResult(
            frame, tracks, events, self._counter.create_snapshot(), self._tracker_seconds
        )

    def finish(self) -> TrackingResult:
        """End all active tracks. Call this once, after the last frame."""
        events = tuple(self._counter.end_tracks())
        return TrackingResult(
            None, None, events, self._counter.create_snapshot(), self._tracker_seconds
        )
