"""Opens local files and URLs with PyAV, and classifies the failures."""

__lazy_modules__ = ["mmship.io.video.hls", "mmship.io.video.tls"]

import time
import warnings
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from mmship.io.urls import redact_url
from mmship.io.video.hls import HlsClient
from mmship.io.video.tls import verify_server
from mmship.utils.errors import InputError, UnavailableError

MAX_MEGAPIXELS = 40  # 8K has 33.
OPEN_TIMEOUT_SECONDS = 15.0
READ_TIMEOUT_SECONDS = 5.0
TIMEOUT_CAUSE = "read timeout"
# FFmpeg would render a text file as video, and follow a playlist to other files.
_REJECTED_FORMATS = {"tty", "bin", "xbin", "adf", "idf", "concat", "dash", "sdp", "hls"}
_NETWORK_PROTOCOLS = "rtsp,rtsps,rtp,tcp,tls,http,https,httpproxy,crypto"
_RTSP_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video"}
# Estimating the frame rate would wait for several frames of a slow camera.
_LIVE_PROBE_OPTIONS = {"analyzeduration": "1000000", "fpsprobesize": "0"}

# An http URL gets the TLS options too, for a redirect to https.
warnings.filterwarnings("ignore", ".*tls_verify", av.error.UnusedOptionWarning)


def open_container(file: Path | BinaryIO, name: str) -> InputContainer:
    """Open a local file or a file object, and check that it has a video stream."""
    location = f"file:{file}" if isinstance(file, Path) else file
    protocols = "file" if isinstance(file, Path) else "none"
    try:
        container = av.open(location, "r", container_options={"protocol_whitelist": protocols})
    except av.FFmpegError as error:
        raise InputError(f"{name}: not a readable video: {describe_ffmpeg_error(error)}") from None
    return _check_video_stream(container, name)


def open_url(
    url: str,
    ca_file: Path | None,
    read_timeout: float | None = None,
    *,
    probe_fully: bool = False,
) -> "InputContainer | HlsClient":
    """Connect to a stream or a file on a server.

    Raises:
        UnavailableError: If a later attempt may succeed.
        InputError: If the URL, the credentials, the certificate or the content is invalid.
    """
    name, is_rtsp = redact_url(url), url.startswith("rtsp")
    _check_url(url)
    tls = verify_server(url, ca_file)
    if not is_rtsp and ".m3u8" in url.lower():
        return HlsClient(url, tls)
    options = {"protocol_whitelist": _NETWORK_PROTOCOLS, **tls.get_ffmpeg_options()}
    options |= (_RTSP_OPTIONS if is_rtsp else {}) | ({} if probe_fully else _LIVE_PROBE_OPTIONS)
    read_timeout = read_timeout or READ_TIMEOUT_SECONDS
    open_timeout, start = max(OPEN_TIMEOUT_SECONDS, read_timeout), time.monotonic()
    try:
        container = av.open(url, container_options=options, timeout=(open_timeout, read_timeout))
    except av.FFmpegError as error:  # It contains the URL, so it must not be chained.
        if time.monotonic() - start >= open_timeout:  # FFmpeg may report this as invalid data.
            raise UnavailableError(f"{name}: {TIMEOUT_CAUSE}") from None
        error_type = InputError if _is_permanent_error(error, is_rtsp) else UnavailableError
        raise error_type(f"{name}: cannot open it: {describe_ffmpeg_error(error)}") from None
    if container.format.name == "hls":
        container.close()
        return HlsClient(url, tls)
    return _check_video_stream(container, name)


def is_recording(connection: "InputContainer | HlsClient") -> bool:
    """Return whether an open URL has an end: only a file declares its size and duration."""
    if not isinstance(connection, InputContainer):
        return bool(connection.playlist.is_endlist)
    if connection.format.name == "rtsp":
        return False
    return (connection.size or 0) > 0 and bool(connection.duration)


def describe_ffmpeg_error(error: av.FFmpegError) -> str:
    return TIMEOUT_CAUSE if isinstance(error, av.ExitError) else str(error.strerror)


def has_timestamps(container: InputContainer) -> bool:
    """Return false for MJPEG and for raw streams, which FFmpeg times at 25 fps."""
    return not container.format.flags & av.format.Flags.no_timestamps.value


def get_frame_rate(container: InputContainer) -> float | None:
    """Return the frame rate that the container or the bitstream declares."""
    stream = container.streams.video[0]
    rate = stream.average_rate or stream.guessed_rate
    return float(rate if has_timestamps(container) else stream.codec_rate) or None


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.hostname and parts.hostname.encode("idna") and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(
            f"{redact_url(url)}: invalid host or port; "
            "in a password, write / as %2F, ? as %3F and # as %23"
        )


def _is_permanent_error(error: av.FFmpegError, is_rtsp: bool) -> bool:
    if isinstance(error, av.HTTPBadRequestError | av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return True
    # An RTSP relay answers 404 while its camera is down.
    return not is_rtsp and isinstance(error, av.HTTPNotFoundError | av.InvalidDataError)


def _check_video_stream(container: InputContainer, name: str) -> InputContainer:
    streams = container.streams.video
    if container.format.name in _REJECTED_FORMATS or not streams or not streams[0].cctx:
        container.close()
        raise InputError(f"{name}: not a video")
    if streams[0].cctx.width * streams[0].cctx.height > MAX_MEGAPIXELS * 1e6:
        container.close()
        raise InputError(f"{name}: larger than the limit of {MAX_MEGAPIXELS} megapixels")
    return container
