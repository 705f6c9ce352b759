"""Decodes a video file, repairing its timestamps and detecting lost frames."""

import re
from collections.abc import Callable, Iterator

import av
from av.container import InputContainer

from mmship.io.video.base import StreamGap
from mmship.io.video.container import describe_ffmpeg_error, has_timestamps
from mmship.io.video.decoded_image import DecodedImage, VideoDecoder

MIN_STEP_SECONDS = 1e-3
MAX_CLOCK_JUMP_SECONDS = 600.0  # In MPEG-TS, a longer jump is a clock reset and not a pause.
MIN_GAP_SECONDS = 2.0
MIN_GAP_FRAMES = 5
MAX_DEMUX_ERRORS = 100
_PACKET_OVERHEAD_BYTES = 100  # The most that Matroska and FLV put between two packets.


class Timeline:
    """Maps a file's timestamps to increasing times, in seconds."""

    def __init__(self, fps: float, can_reset: bool) -> None:
        self.interval, self._can_reset = 1 / fps, can_reset
        self._time: float | None = None
        self._offset, self._previous_step = 0.0, float("inf")
        self.has_reset = False
        self.hole_count = 0  # Steps that are long enough to contain another frame.
        self.is_after_gap = False  # Whether the last step was a pause in the recording.

    def advance_time(self, timestamp: float | None) -> float:
        if self._time is None:
            self._time = timestamp or 0.0
            return self._time
        time = self._time + self.interval if timestamp is None else timestamp + self._offset
        step, usual_step = time - self._time, max(self.interval, self._previous_step)
        is_jump = self._can_reset and step > max(MAX_CLOCK_JUMP_SECONDS, 10 * self.interval)
        if is_jump or step < -4 * self.interval:
            self._offset += self.interval - step
            time, step, self.has_reset = self._time + self.interval, self.interval, True
        elif step <= 0:
            time = self._time + MIN_STEP_SECONDS
        self.hole_count += step > 1.5 * self.interval
        self.is_after_gap = step > max(MIN_GAP_SECONDS, MIN_GAP_FRAMES * usual_step)
        self._time, self._previous_step = time, step
        return time


class FileReader:
    """Reads an open container once. Afterwards, `problem` says why frames were lost, if any."""

    def __init__(self, container: InputContainer, fps: float, use_display_size: bool) -> None:
        self._container, self._stream = container, container.streams.video[0]
        self._stream.cctx.thread_type = "AUTO"
        self._decoder = VideoDecoder(self._stream, use_display_size)
        self._can_reset = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self._timeline = Timeline(fps, self._can_reset)
        self._indexed_count = len(self._stream.index_entries)
        self._packet_count = self._frame_count = self._demux_error_count = 0
        self._has_corrupt_packet = self._has_skipped_bytes = False
        self._read_error: str | None = None
        self.problem: str | None = None

    def iter_frames(
        self, on_gap: Callable[[StreamGap], None]
    ) -> Iterator[tuple[float, DecodedImage]]:
        """Yield each frame after its time since the first frame."""
        timeline, time_base = self._timeline, self._stream.time_base
        is_avi = self._container.format.name == "avi"  # It stores only the decoding order.
        start, previous_time, end = None, 0.0, 0.0
        for packet in self._iter_packets():
            for image in self._decoder.decode_packet(packet):
                ticks = image.frame.dts if is_avi else image.frame.pts
                seconds = None if ticks is None else ticks * time_base.num / time_base.den
                time = timeline.advance_time(seconds)
                start = time if start is None else start
                if timeline.is_after_gap:
                    on_gap(StreamGap(previous_time, time - start, "no frames in the recording"))
                duration = image.frame.duration * time_base.num / time_base.den
                previous_time, end = time - start, time + (duration or timeline.interval)
                self._frame_count += 1
                yield time - start, image
        self.problem = self._find_problem(end)

    def _iter_packets(self) -> Iterator[av.Packet | None]:
        """Yield the video packets, then None. Reading continues after invalid data."""
        is_contiguous = self._container.format.name in ("matroska,webm", "flv")
        index, position = self._stream.index, None
        while True:
            try:
                for packet in self._container.demux():
                    if not packet.size:
                        continue
                    if is_contiguous and packet.pos is not None:
                        # These demuxers skip invalid data silently. Laced packets share a `pos`.
                        skipped = 0 if position is None else packet.pos - position
                        self._has_skipped_bytes |= skipped > _PACKET_OVERHEAD_BYTES
                        position = max(position or 0, packet.pos) + packet.size
                    if packet.stream_index == index:
                        self._packet_count += 1
                        self._has_corrupt_packet |= packet.is_corrupt
                        yield packet
            except av.FFmpegError as error:
                self._demux_error_count += 1
                is_invalid = isinstance(error, av.InvalidDataError)
                if is_invalid and self._demux_error_count < MAX_DEMUX_ERRORS:
                    continue
                self._read_error = describe_ffmpeg_error(error)
            break
        yield None

    def _find_problem(self, end: float) -> str | None:
        count, timeline = self._frame_count, self._timeline
        if self._read_error:
            return f"truncated after {count} frames: {self._read_error}"
        declared_end = 0 if timeline.has_reset else _get_declared_end_time(self._container)
        if count != self._stream.frames and declared_end - end > 2 * timeline.interval + 0.05:
            return f"truncated after {count} frames, at {end:.1f} of {declared_end:.1f} s"
        # Joined MPEG-TS files have a "corrupt" packet at the joint, and variable frame rates have
        # holes. Only both together mean a loss.
        is_suspect = self._has_corrupt_packet or self._has_skipped_bytes
        if self._container.format.name == "asf":  # The only sign is a rare hole in a constant rate.
            is_suspect |= 10 * timeline.hole_count < count
        if (
            self._decoder.error_count
            or self._demux_error_count
            or self._packet_count < self._indexed_count
            or (self._has_corrupt_packet and not self._can_reset)
            or (is_suspect and timeline.hole_count)
        ):
            return f"corrupt or truncated; {count} frames could be read"
        return None


def _get_declared_end_time(container: InputContainer) -> float:
    """Return the video stream's end time from the header in seconds, or 0. Audio may be longer."""
    stream = container.streams.video[0]
    if container.format.name == "avi":  # Here FFmpeg shortens the duration to fit the file's size.
        return float(stream.frames * (stream.time_base or 0))
    if not has_timestamps(container) or container.duration_estimation_method == "bitrate":
        return 0
    if stream.duration and stream.time_base:
        return float(((stream.start_time or 0) + stream.duration) * stream.time_base)
    if match := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3])
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
