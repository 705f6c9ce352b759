"""The base of live sources: reconnection, frame dropping, gap accounting and the wall clock."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from mmship.io.video.base import RawFrame, SourceState, StreamGap, VideoSource
from mmship.io.video.container import OPEN_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS, TIMEOUT_CAUSE
from mmship.io.video.frame import Frame, LazyImage
from mmship.io.video.freeze_detector import FreezeDetector
from mmship.structures.bbox import Array
from mmship.utils.concurrency import STOP_POLL_SECONDS
from mmship.utils.errors import InputError, StoppedError, UnavailableError
from mmship.utils.logging import logger

MAX_DELAY_SECONDS = 0.5  # An older frame is dropped if a newer one is queued.
MAX_BACKLOG_SECONDS = 2.0  # Older packets are dropped without decoding.
INITIAL_RECONNECT_DELAY_SECONDS = 0.5
MAX_RECONNECT_DELAY_SECONDS = 10.0
GAP_UPDATE_SECONDS = 1.0
MAX_DECODER_DELAY_PACKETS = 16  # More packets without a frame are undecodable.
UNDECODABLE_RECONNECT_SECONDS = 30.0  # Longer than any usual keyframe interval.
MIN_CLOCK_STEP_SECONDS = 0.1
CLOSE_TIMEOUT_SECONDS = 1.0
FROZEN_CAUSE = "frozen image"
UNDECODABLE_CAUSE = "undecodable video"


@dataclass(frozen=True, slots=True)
class Packet:
    """One encoded frame. Times are those of `time.monotonic`."""

    time: float  # The estimated capture time. It always increases.
    due_time: float  # When a reader that keeps up would read it.
    is_keyframe: bool
    decode: Callable[[], Sequence[Array | LazyImage]]


@dataclass(frozen=True, slots=True)
class _Disconnection:
    last_packet_time: float
    cause: str
    fatal_error: InputError | None  # Raised if the source has delivered no frame yet.


class LiveSource(VideoSource):
    """An endless source. A receiver thread reads packets, so that none queue in the socket.

    The iterating thread decodes them and owns the gaps. Frame time 0 is the first frame, or the
    time of opening if a gap comes first. A subclass starts `_receiver` once it is initialized.
    """

    live = True

    def __init__(self, name: str, fps: float, opened_at: float) -> None:
        super().__init__(name, fps)
        self._stall_timeout = READ_TIMEOUT_SECONDS  # A longer silence is a gap.
        self._delivery_delay = 0.0  # The usual time from capture to arrival.
        self._queue: deque[Packet | _Disconnection] = deque()
        self._queue_changed = threading.Condition()
        self._receiver = threading.Thread(target=self._receive_packets, name="mmship-receiver")
        self._receiver.daemon = True
        self._reconnect_requested = threading.Event()
        self._origin: float | None = None
        self._last_arrival = self._last_packet_time = self._last_decoded_time = opened_at
        self._undecoded_count = self._frame_number = 0
        self._first_undecoded_time = opened_at
        self._gap: StreamGap | None = None
        self._freeze_detector = FreezeDetector()
        self._set_clock_origin(opened_at)

    def close(self) -> None:
        """The receiver ends with its next packet, or if FFmpeg is blocked, with its timeout."""
        super().close()
        self._receiver.join(CLOSE_TIMEOUT_SECONDS)

    def _iter_packets(self) -> Generator[Packet]:
        """Yield one connection's packets, then raise an `InputError` with the cause."""
        raise NotImplementedError

    def _get_state(self) -> tuple[SourceState, StreamGap | None]:
        if (gap := self._gap) is None:
            return super()._get_state()
        return SourceState.FROZEN if gap.cause == FROZEN_CAUSE else SourceState.OFFLINE, gap

    # The receiver thread.

    def _receive_packets(self) -> None:
        reconnect_delay = INITIAL_RECONNECT_DELAY_SECONDS
        while not self._closed.is_set():
            connected_at = time.monotonic()
            self._reconnect_requested.clear()
            try:
                with closing(self._iter_packets()) as packets:
                    for packet in packets:
                        if self._closed.is_set():
                            return
                        if self._reconnect_requested.is_set():
                            raise UnavailableError(UNDECODABLE_CAUSE)
                        self._enqueue_packet(packet)
            except Exception as error:  # Any error leads to a reconnection.
                self._enqueue_error(error)
            if self._last_arrival - connected_at > MAX_RECONNECT_DELAY_SECONDS:
                reconnect_delay = INITIAL_RECONNECT_DELAY_SECONDS
            self._closed.wait(reconnect_delay)
            reconnect_delay = min(2 * reconnect_delay, MAX_RECONNECT_DELAY_SECONDS)

    def _enqueue_packet(self, packet: Packet) -> None:
        with self._queue_changed:
            self._last_arrival, self._last_packet_time = time.monotonic(), packet.time
            oldest = next((item for item in self._queue if isinstance(item, Packet)), packet)
            if packet.is_keyframe and self._last_arrival - oldest.due_time > MAX_BACKLOG_SECONDS:
                kept = deque(item for item in self._queue if not isinstance(item, Packet))
                self.dropped_frame_count += len(self._queue) - len(kept)
                self._queue.clear()
                self._queue += kept
            self._queue.append(packet)
            self._queue_changed.notify()

    def _enqueue_error(self, error: Exception) -> None:
        cause, fatal_error = type(error).__name__, None  # Its text may contain the URL.
        if isinstance(error, InputError):
            cause = str(error).removeprefix(f"{self.name}: ").removeprefix("cannot open it: ")
            fatal_error = None if isinstance(error, UnavailableError) else error
        with self._queue_changed:
            self._queue.append(_Disconnection(self._last_packet_time, cause, fatal_error))
            self._queue_changed.notify()

    # The iterating thread.

    def _iter_frames(self) -> Generator[RawFrame]:
        while not (self.stop.is_set() or self._closed.is_set()):
            self._follow_wall_clock()
            self._update_gap()
            if self._is_past_duration():
                break
            with self._queue_changed:
                self._queue_changed.wait_for(lambda: self._queue, STOP_POLL_SECONDS)
                item = self._queue.popleft() if self._queue else None
            if item is None:
                self._check_silence()
            elif isinstance(item, _Disconnection):
                if item.fatal_error and not self._frame_number:
                    self._close_gap(self._get_current_time())
                    raise item.fatal_error
                start = self._last_decoded_time if self._undecoded_count else item.last_packet_time
                self._undecoded_count = 0
                self._open_gap(start, item.cause)
            elif frame := self._decode_packet(item):
                if frame.time >= self.duration:
                    break
                self._frame_number = frame.number
                yield frame.number, frame.time, frame.pixels
        self._finish_run()

    def _is_past_duration(self) -> bool:
        """Before the first frame or gap, `duration` has not started to run."""
        deadline = self.duration + self._delivery_delay + MAX_BACKLOG_SECONDS
        return self._origin is not None and time.monotonic() - self._origin > deadline

    def _decode_packet(self, packet: Packet) -> Frame | None:
        if not (images := packet.decode()):
            self._count_undecoded_packet(packet)
            return None
        if self._origin is None:
            self._set_clock_origin(packet.time)
            self._origin = packet.time
        elif packet.time <= self._last_decoded_time:
            return None  # An HLS segment may start before the run did.
        self._last_decoded_time, self._undecoded_count = packet.time, 0
        frame = Frame(self._frame_number + 1, packet.time - self._origin, images[-1])
        if self._gap and self._gap.cause != FROZEN_CAUSE:
            self._close_gap(frame.time)
        if (freeze_start := self._freeze_detector.get_freeze_start(frame)) is None:
            self._close_gap(frame.time)
        else:
            self._open_gap(self._origin + freeze_start, FROZEN_CAUSE)
        with self._queue_changed:
            is_late = time.monotonic() - packet.due_time > MAX_DELAY_SECONDS
            if is_late and self._frame_number and self._queue:
                self.dropped_frame_count += len(images)
                return None
        return frame

    def _count_undecoded_packet(self, packet: Packet) -> None:
        if not self._undecoded_count:
            self._first_undecoded_time = packet.time
        self._undecoded_count += 1
        elapsed = packet.time - self._first_undecoded_time
        # A new connection is undecodable until its first keyframe.
        is_beyond_delay = self._frame_number and self._undecoded_count > MAX_DECODER_DELAY_PACKETS
        if is_beyond_delay or elapsed > max(OPEN_TIMEOUT_SECONDS, self._stall_timeout):
            self._open_gap(self._last_decoded_time, UNDECODABLE_CAUSE)
        if elapsed > max(UNDECODABLE_RECONNECT_SECONDS, self._stall_timeout):
            self._undecoded_count = 0
            self._reconnect_requested.set()

    def _check_silence(self) -> None:
        timeout = self._stall_timeout
        timeout = timeout if self._frame_number else max(timeout, OPEN_TIMEOUT_SECONDS)
        if time.monotonic() - self._last_arrival > timeout and not self._queue:
            self._open_gap(self._last_decoded_time, TIMEOUT_CAUSE)

    def _finish_run(self) -> None:
        """Close the open gap. A silence that has not reached its timeout is a gap too."""
        if self._gap is None and self._origin is not None:
            unobserved = self._origin + self._get_current_time() - self._last_packet_time
            silence = min(time.monotonic() - self._last_arrival, unobserved)
            if silence > self._stall_timeout / 2:
                self._open_gap(self._last_packet_time, TIMEOUT_CAUSE)
        cause = self._gap.cause if self._gap else TIMEOUT_CAUSE
        self._close_gap(self._get_current_time())
        if not self._frame_number:
            if self.stop.is_set() or self._closed.is_set():
                raise StoppedError("interrupted")
            raise InputError(f"{self.name}: no frame within {self.duration:g} s: {cause}")

    def _open_gap(self, start: float, cause: str) -> None:
        """Open a gap at the monotonic time `start`. An outage supersedes a frozen image."""
        if self._origin is None:
            self._origin = start = self._last_decoded_time
        start -= self._origin
        if self._gap and self._gap.cause == FROZEN_CAUSE != cause:
            self._close_gap(start)
        if self._gap is None and start < self.duration:
            self._gap = StreamGap(start, max(self._get_current_time(), start), cause, is_open=True)
            if cause != FROZEN_CAUSE:
                self._freeze_detector = FreezeDetector()
            logger.warning("%s: %s; waiting for it to recover", self.name, cause)
            self.on_gap(self._gap)

    def _update_gap(self) -> None:
        if self._gap and (now := self._get_current_time()) - self._gap.end >= GAP_UPDATE_SECONDS:
            self._gap = replace(self._gap, end=now)
            self.on_gap(self._gap)

    def _close_gap(self, end: float) -> None:
        if gap := self._gap:
            self._gap, end = None, max(min(end, self.duration), gap.start)
            logger.info("%s: a gap of %.1f s has ended", self.name, end - gap.start)
            self.on_gap(StreamGap(gap.start, end, gap.cause))

    def _get_current_time(self) -> float:
        return min(time.monotonic() - (self._origin or 0), self.duration)

    def _set_clock_origin(self, origin: float) -> None:
        self._clock_offset = time.time() - time.monotonic()
        self._clock_origins = [(0.0, datetime.fromtimestamp(origin + self._clock_offset, UTC))]

    def _follow_wall_clock(self) -> None:
        """Record a step of the system clock, so that later frames get the new time."""
        before, wall_time, after = time.monotonic(), time.time(), time.monotonic()
        is_precise = after - before < MIN_CLOCK_STEP_SECONDS / 10  # The thread was not preempted.
        if is_precise and abs(wall_time - after - self._clock_offset) > MIN_CLOCK_STEP_SECONDS:
            if self._origin is None:
                self._set_clock_origin(self._last_decoded_time)
                return
            self._clock_offset = wall_time - after
            origin = datetime.fromtimestamp(self._origin + self._clock_offset, UTC)
            self._clock_origins.append((after - self._origin, origin))
