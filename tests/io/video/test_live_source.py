"""Gap accounting, on scripted packets whose capture times need no waiting."""

import threading
import time
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pytest

from mmship import InputError
from mmship.io.video.base import SourceState
from mmship.io.video.live_source import LiveSource, Packet
from mmship.utils.errors import UnavailableError

FPS = 10
NOISE = np.random.default_rng(0).integers(256, size=(7, 32, 32, 3), dtype=np.uint8)
MOVING = [*NOISE]


class ScriptedSource(LiveSource):
    """Each script item is an image, None for an undecodable packet, or a connection error."""

    def __init__(self, script):
        super().__init__("scripted", FPS, time.monotonic() - len(script) / FPS)
        self._items, self._start = enumerate(script, 1), self._last_packet_time
        self.duration, self.events, self.on_gap = (len(script) - 1.5) / FPS, [], self.record_gap
        self._receiver.start()

    def record_gap(self, gap):
        self.events.append((gap, self.get_status().state))

    def get_closed_gaps(self):
        gaps = (gap for gap, _ in self.events if not gap.is_open)
        return [(round(gap.start, 2), round(gap.end, 2), gap.cause) for gap in gaps]

    def _iter_packets(self):
        for index, item in self._items:
            if isinstance(item, Exception):
                raise item
            decode = partial(list, [] if item is None else [item])
            yield Packet(self._start + index / FPS, float("inf"), True, decode)
        self._closed.wait()


@pytest.fixture
def source_factory(monkeypatch):
    monkeypatch.setattr("mmship.io.video.live_source.INITIAL_RECONNECT_DELAY_SECONDS", 0.001)
    monkeypatch.setattr("mmship.io.video.live_source.MAX_BACKLOG_SECONDS", 60)
    sources = []
    yield lambda script: sources.append(ScriptedSource(script)) or sources[-1]
    for source in sources:
        source.close()


def test_disconnection_is_reported_while_it_lasts(source_factory):
    source = source_factory(MOVING + [UnavailableError("refused")] * 3 + MOVING)
    assert len(list(source)) == 13
    assert source.events[0][0].is_open and source.events[0][1] is SourceState.OFFLINE
    assert source.get_closed_gaps() == [(0.6, 1.0, "refused")]
    assert source.get_status().state is SourceState.ONLINE and not source.get_status().open_gap


def test_undecodable_packets_are_a_gap_but_decoder_delay_is_not(source_factory):
    source = source_factory(MOVING + [None] * 3 + MOVING + [None] * 30 + MOVING)
    list(source)
    assert source.get_closed_gaps() == [(1.6, 4.7, "undecodable video")]


def test_frozen_image_is_a_gap_and_still_delivers_frames(source_factory):
    source = source_factory(MOVING[:5] + [NOISE[6]] * 150 + MOVING[:5] * 4)
    assert len(list(source)) == 174 and source.events[0][1] is SourceState.FROZEN
    [(start, end, cause)] = source.get_closed_gaps()
    assert cause == "frozen image" and 0.5 <= start <= 1.1 and 15.5 <= end <= 16.1


def test_outage_supersedes_frozen_image(source_factory):
    source = source_factory([NOISE[0]] * 120 + [UnavailableError("refused")] * 2 + MOVING)
    list(source)
    assert source.get_closed_gaps() == [(0, 11.9, "frozen image"), (11.9, 12.2, "refused")]


@pytest.mark.parametrize("change", ["sensor noise", "small ship"])
def test_calm_scene_is_not_frozen(source_factory, change):
    images = np.full((150, 180, 320, 3), 90, np.uint8)
    for index, image in enumerate(images):
        if change == "sensor noise":
            image += np.random.default_rng(index).integers(3, size=(180, 320, 1), dtype=np.uint8)
        else:
            image[100:106, 50 + index // 10 : 70 + index // 10] = 130
    source = source_factory([*images])
    assert len(list(source)) == 149 and not source.events


def test_outage_at_end_of_run_is_closed(source_factory):
    source = source_factory([*MOVING, UnavailableError("refused")])
    source.duration = float("inf")
    source.on_gap = lambda gap: (source.record_gap(gap), source.stop.set())
    assert len(list(source)) == 7
    [(start, end, cause)] = source.get_closed_gaps()
    assert (start, cause) == (0.6, "refused") and end > start


def test_outage_at_start_begins_at_time_zero(source_factory):
    source = source_factory([UnavailableError("refused")] * 3 + MOVING)
    assert next(iter(source)).time == pytest.approx(0.4)
    assert source.get_closed_gaps() == [(0, 0.4, "refused")]


def test_permanent_error_is_fatal_only_before_first_frame(source_factory):
    with pytest.raises(InputError, match="401"):
        list(source_factory([UnavailableError("refused"), InputError("401"), *MOVING]))
    assert len(list(source_factory([*MOVING, InputError("401"), *MOVING]))) == 13


def test_timestamps_follow_wall_clock_step(source_factory, monkeypatch):
    source, get_time = source_factory([*MOVING, UnavailableError("refused")]), time.time
    source.duration, frames = float("inf"), iter(source)
    first_frame = next(frames)
    monkeypatch.setattr(time, "time", lambda: get_time() + 3600)
    threading.Timer(0.3, source.stop.set).start()
    list(frames)
    assert source.get_wall_clock_time(0) == first_frame.timestamp <= datetime.now(UTC)
    assert first_frame.timestamp.tzinfo is UTC
    elapsed = source.get_wall_clock_time(1000) - first_frame.timestamp
    assert elapsed / timedelta(seconds=1) == pytest.approx(4600, abs=0.05)
