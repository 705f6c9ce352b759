"""Records video within a size limit, and never at the expense of the other results."""

import glob
import re
import shutil
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from mmship.io.video.writer import FrameWriter, open_video_writer
from mmship.structures.bbox import Array
from mmship.utils.logging import logger

SEGMENT_SECONDS = 600
SEGMENT_FRACTION = 0.1  # Of the space for video, at most.
RESERVED_BYTES = 256 * 10**6  # Kept free for the other results; on a small disk, half of it.
RETRY_SECONDS = 60.0


class VideoRecorder:
    """Writes one video at `path`, or with `limit_bytes` a series of segments named after it.

    When the disk fills, it deletes its oldest segments and then stops writing, but raises no
    error. Segments resume once there is space again.

    Args:
        limit_bytes: For all segments, including those of an earlier run at `path`.
        format_label: Returns the name suffix of a segment from its start time in seconds.

    Attributes:
        error_message: Why video is missing, or None.
    """

    def __init__(
        self,
        path: Path,
        fps: float,
        limit_bytes: float | None = None,
        format_label: Callable[[float], str] | None = None,
    ) -> None:
        self._path, self._fps, self._limit_bytes = path, fps, limit_bytes
        self._format_label = format_label or "{:.0f}".format
        self._file, self._file_path, self._file_start = ExitStack(), path, 0.0
        self._writer: FrameWriter | None = None
        self._retry_time = -float("inf")
        self.error_message: str | None = None
        segments = self._find_segments() if limit_bytes else []
        self._segment_index = segments[-1][0] if segments else 0
        self._segments = deque((path, _get_file_size(path)) for _, path in segments)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write_frame(self, image: Array, seconds: float) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            spare_bytes = self._free_disk_space()
            if seconds < self._retry_time:
                return
            if self._writer and self._is_segment_full(seconds, spare_bytes):
                self._finish_file()
            if spare_bytes < 0:
                self._suspend_recording("the disk is almost full", seconds)
                return
            self._writer = self._writer or self._start_file(seconds)
            self._writer(image, seconds - self._file_start)
        except OSError as error:
            self._suspend_recording(str(error).rpartition(": ")[2], seconds)
            if self._segments:  # A quota shows only as a failed write.
                self._delete_oldest_segment()

    def close(self) -> None:
        try:
            self._finish_file()
        except OSError as error:
            self._suspend_recording(str(error).rpartition(": ")[2], 0)

    def _find_segments(self) -> list[tuple[int, Path]]:
        stem, extension = self._path.stem, self._path.suffix
        paths = self._path.parent.glob(f"{glob.escape(stem)}-*{extension}")
        matches = ((re.match(r"-(\d{5,})-", path.name[len(stem) :]), path) for path in paths)
        return sorted((int(match[1]), path) for match, path in matches if match)

    def _free_disk_space(self) -> float:
        """Delete segments until the reserve is free. Return the free bytes beyond it."""
        while True:
            usage = shutil.disk_usage(self._path.parent)
            if not usage.total:  # Some network file systems report no sizes.
                return float("inf")
            reserved_bytes = min(RESERVED_BYTES, usage.total / 2)
            if usage.free >= reserved_bytes or not self._segments:
                return usage.free - reserved_bytes
            self._delete_oldest_segment()

    def _delete_oldest_segment(self) -> None:
        with suppress(OSError):
            self._segments.popleft()[0].unlink()

    def _is_segment_full(self, seconds: float, spare_bytes: float) -> bool:
        if not self._limit_bytes:
            return False
        size = _get_file_size(self._file_path)
        available_bytes = spare_bytes + size + sum(size for _, size in self._segments)
        max_size = SEGMENT_FRACTION * min(self._limit_bytes, available_bytes)
        return seconds - self._file_start >= SEGMENT_SECONDS or size >= max_size

    def _start_file(self, seconds: float) -> FrameWriter:
        if self._limit_bytes:
            max_finished_bytes = (1 - 2 * SEGMENT_FRACTION) * self._limit_bytes
            while sum(size for _, size in self._segments) > max_finished_bytes:
                self._delete_oldest_segment()
            self._segment_index += 1
            suffix = f"{self._segment_index:05}-{self._format_label(seconds)}"
            self._file_path = self._path.with_stem(f"{self._path.stem}-{suffix}")
            self._file_start = seconds
        return self._file.enter_context(open_video_writer(self._file_path, self._fps))

    def _finish_file(self) -> None:
        if self._writer:
            self._writer = None
            try:
                self._file.close()
            finally:
                if self._limit_bytes:
                    self._segments.append((self._file_path, _get_file_size(self._file_path)))

    def _suspend_recording(self, cause: str, seconds: float) -> None:
        with suppress(OSError):
            self._finish_file()
        self._retry_time = seconds + RETRY_SECONDS if self._limit_bytes else float("inf")
        if not self.error_message:
            self.error_message = f"{self._path}: video is incomplete: {cause}"
            logger.warning("%s; the other results continue", self.error_message)


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
