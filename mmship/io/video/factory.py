"""Opens the video source that a SOURCE argument names."""

__lazy_modules__ = ["mmship.io.video.stream_source", "mmship.io.video.tls"]

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from threading import Event
from urllib.parse import urlsplit

from av.container import InputContainer

from mmship.io.urls import parse_camera_index, parse_stream_url, redact_url, resolve_source
from mmship.io.video.base import MAX_FPS, MIN_FPS, VideoSource
from mmship.io.video.concat_source import ConcatSource
from mmship.io.video.container import is_recording, open_url
from mmship.io.video.file_source import FileSource
from mmship.io.video.stream_source import LocalCameraSource, NetworkStreamSource
from mmship.io.video.tls import read_certificates
from mmship.utils.concurrency import call_interruptibly
from mmship.utils.errors import InputError, UnavailableError
from mmship.utils.fileio import PathLike
from mmship.utils.validation import check_range

_RECORDING_EXTENSIONS = (".mp4", ".m4v", ".mov", ".avi", ".mkv")  # Such a URL is not waited for.


@contextmanager
def open_video_source(
    source: PathLike | int | Sequence[PathLike | int],
    fps: float | None = None,
    duration: float | None = None,
    stop: Event | None = None,
    *,
    start_time: datetime | str | Sequence[datetime | str] | None = None,
    ca_file: PathLike | None = None,
) -> Iterator[VideoSource]:
    """Yield the source, and close it on exit. A stream that is down is yielded too.

    Args:
        source: A file, a directory of frames, a URL, a camera index, or a list of recordings.
        fps: Replaces a recording's own frame rate. Live frames are always timed by the clock.
        stop: Setting it ends the iteration, or before the first frame raises `StoppedError`.
        start_time: The wall-clock time of the first frame, or of each recording's first frame.
        ca_file: PEM certificates to trust in place of the system's.
    """
    check_range("fps", fps, MIN_FPS, MAX_FPS)
    check_range("duration", duration, 0.001, 10**9)
    locations = [resolve_source(item) for item in _to_list(source)]
    start_times = [_parse_start_time(item) for item in _to_list(start_time)]
    if not locations:
        raise InputError("no source was given")
    if len(start_times) not in (0, 1, len(locations)):
        raise InputError(
            f"start-time: expected 1 value or {len(locations)}, one per recording, "
            f"not {len(start_times)}"
        )
    if ca_path := Path(ca_file) if ca_file else None:
        read_certificates(ca_path)
    stop, sources = stop or Event(), list[VideoSource]()
    for location in locations:
        sources.append(video := _open_source(location, fps, ca_path, stop))
        if video.live and (len(locations) > 1 or start_times):
            video.close()
            rule = "takes no start-time" if len(locations) == 1 else "must be the only source"
            raise InputError(f"{video.name}: a stream or camera {rule}")
    video = sources[0] if len(sources) == 1 else ConcatSource(sources, start_times)
    video.stop, video.duration = stop, duration or video.duration
    if start_times:
        video.set_start_time(start_times[0])
    with closing(video):
        yield video


def _open_source(
    location: str, fps: float | None, ca_file: Path | None, stop: Event
) -> VideoSource:
    if (index := parse_camera_index(location)) is not None:
        return LocalCameraSource(index, fps)
    open_file = partial(FileSource, location, fps, ca_file=ca_file, use_display_size=True)
    if not (url := parse_stream_url(location)):
        return open_file()
    opened_at = time.monotonic()
    try:
        connection = call_interruptibly(partial(open_url, url, ca_file), stop)
    except UnavailableError as error:
        if url.startswith("http") and urlsplit(url).path.lower().endswith(_RECORDING_EXTENSIONS):
            raise
        return NetworkStreamSource(url, error, opened_at, fps, ca_file)
    if not is_recording(connection):
        return NetworkStreamSource(url, connection, opened_at, fps, ca_file)
    if isinstance(connection, InputContainer):
        connection.close()
    return call_interruptibly(open_file, stop)


def _to_list(value: object) -> list[object]:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def _parse_start_time(value: object) -> datetime:
    try:
        start_time = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
        if 1900 <= start_time.year < 9000:
            return start_time
    except ValueError:
        pass
    raise InputError(
        f"start-time {redact_url(str(value))!r}: expected ISO 8601, "
        "such as 2026-05-01T06:30:00+02:00"
    )
