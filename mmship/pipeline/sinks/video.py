"""The annotated video."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from mmship.io.video.base import VideoSource
from mmship.io.video.frame import Frame
from mmship.io.video.recorder import VideoRecorder
from mmship.structures.bbox import Array

VIDEO_FILE = "video.mp4"
VIDEO_PATTERNS = (VIDEO_FILE, "video-[0-9][0-9][0-9][0-9][0-9]*-*.mp4")
MAX_PENDING_FRAMES = 6  # Enough to keep the encoder busy during one detection.


class FrameResult(Protocol):
    @property
    def frame(self) -> Frame | None: ...


class VideoSink[R: FrameResult]:
    """Writes one MP4 file, or for a live source segments of at most `limit_gb` in total.

    Drawing and encoding run on one thread, to overlap detection. A full disk raises no error.

    Args:
        draw: Returns an annotated copy of a frame's image, given the image and its result.
    """

    def __init__(
        self, source: VideoSource, path: Path, limit_gb: float, draw: Callable[[Array, R], Array]
    ) -> None:
        self._draw, self._executor = draw, ThreadPoolExecutor(1)
        self._pending = deque[Future[None]]()
        self._recorder = VideoRecorder(
            path,
            source.fps,
            limit_gb * 1e9 if source.live else None,
            lambda time: f"{source.get_wall_clock_time(time):%Y%m%dT%H%M%S%z}",
        )

    def write(self, result: R) -> None:
        if frame := result.frame:
            self._pending.append(self._executor.submit(self._record_frame, frame, result))
        self._wait_for_frames(MAX_PENDING_FRAMES if frame else 0)

    def close(self) -> None:
        self._executor.shutdown()
        self._recorder.close()
        self._wait_for_frames(0)  # Raises their errors.

    def get_summary(self) -> dict[str, str]:
        """Return the key of `summary.json` that says why video is missing, if any is."""
        error_message = self._recorder.error_message
        return {"video_error": error_message} if error_message else {}

    def _record_frame(self, frame: Frame, result: R) -> None:
        self._recorder.write_frame(self._draw(frame.image, result), frame.time)

    def _wait_for_frames(self, max_pending_count: int) -> None:
        while self._pending and (len(self._pending) > max_pending_count or self._pending[0].done()):
            self._pending.popleft().result()
