"""Decodes and detects ahead of the consumer, on other threads."""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol

from mmship.io.video.base import Frame, VideoSource
from mmship.utils.concurrency import get_thread_count

# A file is decoded far enough ahead to keep a core busy during one detection.
MAX_PREFETCH_FRAMES = 32
MAX_PREFETCH_PIXELS = 16 * 1920 * 1080
# A live source drops late frames only while it still holds them.
MAX_LIVE_PREFETCH_FRAMES = 2


class Schedule(Protocol):
    def needs_detections(self, frame: Frame) -> bool:
        """Called in frame order, after all earlier frames have been processed."""

    def expects_detections(self, frame: Frame) -> bool:
        """Predict `needs_detections`, from any thread. A wrong answer only costs time."""


@dataclass(slots=True)
class _Entry[D]:
    frame: Frame
    future: Future[D] | None = None


class _Prefetcher[D]:
    """A queue of frames. Detection starts early on those for which `is_expected` is true."""

    def __init__(
        self,
        source: VideoSource,
        frames: Iterable[Frame],
        detect: Callable[[Frame], D],
        is_expected: Callable[[Frame], bool],
    ) -> None:
        self._source, self._detect, self._is_expected = source, detect, is_expected
        self._thread_count = get_thread_count()
        self._pool = ThreadPoolExecutor(self._thread_count)
        self._entries: deque[_Entry[D]] = deque()
        self._condition = threading.Condition()
        self._is_closed = self._is_exhausted = False
        self._error: BaseException | None = None
        self._reader = threading.Thread(target=self._read_frames, args=[frames], daemon=True)
        self._reader.start()

    def pop_entry(self) -> _Entry[D] | None:
        """Wait for the next frame. Return None after the last one."""
        with self._condition:
            self._condition.wait_for(lambda: self._entries or self._is_exhausted)
            if not self._entries:
                if self._error:
                    raise self._error
                return None
            self._submit_expected()
            self._condition.notify_all()
            return self._entries.popleft()

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._entries.clear()
            self._condition.notify_all()
        self._source.close()  # Wakes the reader if it is waiting for a frame.
        self._pool.shutdown(cancel_futures=True)
        self._reader.join()

    def _read_frames(self, frames: Iterable[Frame]) -> None:
        try:
            # After `close`, this runs until the source ends its iteration and frees its decoder.
            for frame in frames:
                with self._condition:
                    if not self._is_closed:
                        self._entries.append(_Entry(frame))
                        self._submit_expected()
                        self._condition.notify_all()
                        self._condition.wait_for(self._has_capacity)
        except BaseException as error:
            self._error = error
        with self._condition:
            self._is_exhausted = True
            self._condition.notify_all()

    def _count_futures(self) -> int:
        return sum(entry.future is not None for entry in self._entries)

    def _has_capacity(self) -> bool:
        if not self._entries:
            return True
        if self._source.live:
            capacity = MAX_LIVE_PREFETCH_FRAMES
        else:
            frame_pixels = math.prod(self._entries[0].frame.size)
            capacity = min(MAX_PREFETCH_FRAMES, MAX_PREFETCH_PIXELS // frame_pixels)
        return len(self._entries) < capacity and self._count_futures() < self._thread_count

    def _submit_expected(self) -> None:
        future_count = self._count_futures()
        for entry in self._entries:
            if future_count >= self._thread_count:
                return
            if not entry.future and self._is_expected(entry.frame):
                entry.future = self._pool.submit(self._detect, entry.frame)
                future_count += 1


def detect_frames[D](
    source: VideoSource, detect: Callable[[Frame], D]
) -> Generator[tuple[Frame, D]]:
    """Yield each frame with its detections. Closing this closes `source` and ends all threads."""
    with closing(_Prefetcher(source, source, detect, lambda _: True)) as prefetcher:
        while entry := prefetcher.pop_entry():
            yield entry.frame, entry.future.result() if entry.future else detect(entry.frame)


def detect_key_frames[D](
    source: VideoSource, frames: Iterable[Frame], detect: Callable[[Frame], D], schedule: Schedule
) -> Generator[tuple[Frame, D | None]]:
    """Like `detect_frames`, but a frame that `schedule` skips has None as its detections.

    Args:
        frames: The frames of `source`, which the caller may have started to iterate.
    """
    with closing(_Prefetcher(source, frames, detect, schedule.expects_detections)) as prefetcher:
        while entry := prefetcher.pop_entry():
            if schedule.needs_detections(entry.frame):
                yield entry.frame, entry.future.result() if entry.future else detect(entry.frame)
                continue
            if entry.future:
                entry.future.cancel()
            yield entry.frame, None
