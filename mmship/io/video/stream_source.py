"""Live sources: RTSP and HTTP streams, live HLS, and local cameras."""

import io
import time
from collections import deque
from collections.abc import Generator, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import av
import cv2
from av.container import InputContainer

from mmship.io.urls import redact_url
from mmship.io.video.base import DEFAULT_FPS
from mmship.io.video.container import (
    OPEN_TIMEOUT_SECONDS,
    READ_TIMEOUT_SECONDS,
    TIMEOUT_CAUSE,
    describe_ffmpeg_error,
    get_frame_rate,
    has_timestamps,
    is_recording,
    open_container,
    open_url,
)
from mmship.io.video.decoded_image import VideoDecoder
from mmship.io.video.file_reader import MIN_STEP_SECONDS
from mmship.io.video.hls import HlsClient
from mmship.io.video.live_source import MAX_DELAY_SECONDS, LiveSource, Packet
from mmship.utils.errors import InputError, UnavailableError

MAX_LIVE_FPS = 240  # Without probing, FFmpeg may report the time base as the frame rate.
MAX_STALL_TIMEOUT_SECONDS = 60.0
STALL_INTERVAL_COUNT = 3  # A silence of this many frame or segment intervals is a stall.
BUFFER_READ_SECONDS = 0.05  # Reading the packets that probing has buffered takes less.
MIN_STREAMING_SECONDS = 1.0  # Frame intervals are measured only after this.
MAX_FLUSHED_PACKETS = 2  # A demuxer holds these back until more data arrives.
PLAYLIST_POLL_SECONDS = 0.5


class NetworkStreamSource(LiveSource):
    """An RTSP or HTTP stream. `first_attempt` is its first connection, or why that failed."""

    def __init__(
        self,
        url: str,
        first_attempt: InputContainer | HlsClient | UnavailableError,
        opened_at: float,
        fps: float | None,
        ca_file: Path | None,
    ) -> None:
        super().__init__(redact_url(url), fps or DEFAULT_FPS, opened_at)
        self._url, self._fps_override, self._ca_file = url, fps, ca_file
        self._pending_attempts = [first_attempt]
        if isinstance(first_attempt, InputContainer):
            self._update_fps(first_attempt)
        self._receiver.start()

    def _update_fps(self, container: InputContainer) -> None:
        fps = float(
            container.streams.video[0].codec_rate or get_frame_rate(container) or DEFAULT_FPS
        )
        self.fps = self._fps_override or (fps if fps <= MAX_LIVE_FPS else DEFAULT_FPS)

    def _iter_packets(self) -> Generator[Packet]:
        if self._pending_attempts:
            connection = self._pending_attempts.pop()
        else:
            connection = open_url(self._url, self._ca_file, self._stall_timeout)
        if isinstance(connection, UnavailableError):
            raise connection
        if is_recording(connection):  # Reading it at each reconnection would count it repeatedly.
            raise InputError(f"{self.name}: now a finished recording, not a live stream")
        try:
            if isinstance(connection, HlsClient):
                yield from self._follow_playlist(connection)
            else:
                with connection:
                    yield from self._demux_stream(connection)
        except av.FFmpegError as error:
            raise UnavailableError(describe_ffmpeg_error(error)) from None

    def _demux_stream(self, container: InputContainer) -> Iterator[Packet]:
        self._update_fps(container)
        stream, is_timed = container.streams.video[0], has_timestamps(container)
        decoder, read_timeout = VideoDecoder(stream), float(container.read_timeout or 0)
        opened_at = arrival = time.monotonic()
        dts, late_count, intervals = None, 0, deque[float](maxlen=STALL_INTERVAL_COUNT)
        try:
            arrivals = ((packet, time.monotonic()) for packet in container.demux())
            buffered = _read_buffered_packets(arrivals, opened_at) if is_timed else []
            start = opened_at - _get_duration([packet for packet, _ in buffered[:-1]], stream)
            clock = max(start, self._last_packet_time)
            for packet, now in chain(buffered, arrivals):
                if now - arrival >= read_timeout:  # A timeout flushes the demuxer's last packet.
                    break
                if packet.stream_index != stream.index or not packet.size:
                    continue
                interval, arrival, previous_dts, dts = now - arrival, now, dts, packet.dts
                ticks = 0 if dts is None or previous_dts is None else dts - previous_dts
                # A camera's clock drifts and jumps, so it only spaces the frames evenly.
                capture_time = min(clock + float(ticks * stream.time_base), now)
                is_late = (
                    now - opened_at > BUFFER_READ_SECONDS and capture_time < now - MAX_DELAY_SECONDS
                )
                late_count = late_count + 1 if is_late else 0
                is_flushed = ticks > 0 and late_count <= MAX_FLUSHED_PACKETS
                if not is_timed:
                    capture_time = now
                elif is_late and not (is_flushed and interval < self._stall_timeout):
                    capture_time = now - MAX_DELAY_SECONDS
                clock = max(capture_time, clock + MIN_STEP_SECONDS)
                if now - opened_at > MIN_STREAMING_SECONDS:
                    intervals.append(interval)
                    self._set_stall_timeout(STALL_INTERVAL_COUNT * max(intervals))
                yield _create_packet(packet, decoder, clock, now)
        except av.ExitError:
            pass
        if time.monotonic() - arrival < read_timeout:
            raise UnavailableError("the connection was closed")
        if arrival - opened_at <= MIN_STREAMING_SECONDS:  # It may be slower than the timeout.
            self._set_stall_timeout(2 * read_timeout)
        raise UnavailableError(TIMEOUT_CAUSE)

    def _set_stall_timeout(self, seconds: float) -> None:
        self._stall_timeout = min(max(seconds, READ_TIMEOUT_SECONDS), MAX_STALL_TIMEOUT_SECONDS)

    def _follow_playlist(self, client: HlsClient) -> Iterator[Packet]:
        """Read the segments that appear from now on. Each has ended when it appears.

        The age of those already listed is unknown, and they may have been read before.
        """
        next_sequence = client.first_sequence + len(client.segments)
        updated_at, end, decoders = time.monotonic(), None, dict[bytes, VideoDecoder]()
        while not self._closed.wait(PLAYLIST_POLL_SECONDS):
            self._delivery_delay = float(client.playlist.target_duration or 1)
            self._set_stall_timeout(STALL_INTERVAL_COUNT * self._delivery_delay)
            client.reload_playlist()
            now, segments = time.monotonic(), client.segments
            if (first_index := next_sequence - client.first_sequence) < 0:
                raise UnavailableError("HLS segments expired before they were read")
            if first_index >= len(segments) and now - updated_at > self._stall_timeout:
                raise UnavailableError("no new HLS segments")
            for index in range(first_index, len(segments)):
                duration = max(segments[index].duration or 0, MIN_STEP_SECONDS)
                latest_end = now - sum(later.duration or 0 for later in segments[index + 1 :])
                start = latest_end - duration
                if end is not None and start - end > self._stall_timeout / 2:
                    self._enqueue_error(UnavailableError("no new HLS segments"))
                elif end is not None:
                    start = end  # Segments abut, so that polling jitter does not show in the times.
                end = min(start + duration, max(latest_end, start + duration / 2))
                if segments[index].discontinuity:
                    decoders.clear()
                yield from self._demux_segment(
                    *client.download_segment(index), start, end, decoders
                )
                next_sequence, updated_at = next_sequence + 1, now

    def _demux_segment(
        self,
        init_data: bytes,
        data: bytes,
        start: float,
        end: float,
        decoders: dict[bytes, VideoDecoder],
    ) -> Iterator[Packet]:
        """Spread the packets from `start` to `end`. `decoders` caches one, by its `init_data`."""
        with open_container(io.BytesIO(init_data + data), self.name) as container:
            self._update_fps(container)
            stream = container.streams.video[0]
            if init_data not in decoders:
                decoders.clear()
                decoders[init_data] = VideoDecoder(stream)
            packets = [packet for packet in container.demux(stream) if packet.size]
            now = time.monotonic()
            for index, packet in enumerate(packets):
                offset = (end - start) * index / len(packets)
                yield _create_packet(packet, decoders[init_data], start + offset, now + offset)


def _read_buffered_packets(
    arrivals: Iterator[tuple[av.Packet, float]], opened_at: float
) -> list[tuple[av.Packet, float]]:
    """Return the packets that arrived during probing, and one more, each with its read time."""
    buffered = []
    for packet, now in arrivals:
        buffered.append((packet, now))
        if now - opened_at > BUFFER_READ_SECONDS:
            break
    return buffered


def _get_duration(packets: list[av.Packet], stream: av.VideoStream) -> float:
    ticks = [p.dts for p in packets if p.stream_index == stream.index and p.dts is not None]
    seconds = float((ticks[-1] - ticks[0]) * stream.time_base) if ticks else 0.0
    return min(max(seconds, 0.0), OPEN_TIMEOUT_SECONDS)


def _create_packet(
    packet: av.Packet, decoder: VideoDecoder, capture_time: float, due_time: float
) -> Packet:
    data = av.Packet(bytes(packet))  # A copy, which outlives the container.
    return Packet(capture_time, due_time, packet.is_keyframe, partial(decoder.decode_packet, data))


class LocalCameraSource(LiveSource):
    """A camera attached to this machine, read through OpenCV."""

    def __init__(self, index: int, fps: float | None) -> None:
        super().__init__(f"camera {index}", DEFAULT_FPS, time.monotonic())
        self._index = index
        self._pending_captures = [self._open_capture()]
        self.fps = fps or max(self._pending_captures[0].get(cv2.CAP_PROP_FPS), 0) or DEFAULT_FPS
        self._receiver.start()

    def _open_capture(self) -> cv2.VideoCapture:
        level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        capture = cv2.VideoCapture(self._index)
        cv2.utils.logging.setLogLevel(level)
        if not capture.isOpened():
            raise UnavailableError(f"{self.name}: no such camera, or it is in use")
        return capture

    def _iter_packets(self) -> Generator[Packet]:
        capture = self._pending_captures.pop() if self._pending_captures else self._open_capture()
        try:
            while (image := capture.read()[1]) is not None:
                now = time.monotonic()
                yield Packet(now, now, True, partial(list, [image]))
        finally:
            capture.release()
        raise UnavailableError("no video frames received")
