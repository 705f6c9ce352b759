import threading
from contextlib import closing
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

from mmship.io.video.base import VideoSource
from mmship.pipeline import prefetch


class CountingSource(VideoSource):
    """Yields `frame_count` frames, and then blocks until it is closed."""

    def __init__(self, frame_count, live):
        super().__init__("frames", 25, frame_count)
        self.live, self.read_count = live, 0

    def _iter_frames(self):
        for number in range(1, self.frame_count + 1):
            if self._closed.is_set():
                return
            self.read_count = number
            yield number, number / 25, np.zeros((8, 8, 3), np.uint8)
        self._closed.wait()


def test_live_prefetch_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(prefetch, "get_thread_count", lambda: 16)
    source = CountingSource(100, live=True)
    with closing(prefetch.detect_frames(source, lambda frame: frame.number)) as inputs:
        for frame, detections in islice(inputs, 50):
            assert detections == frame.number
            assert source.read_count - frame.number <= prefetch.MAX_LIVE_PREFETCH_FRAMES


@pytest.mark.parametrize("is_expected", [False, True])
def test_wrong_prediction_does_not_change_the_result(is_expected):
    source = CountingSource(20, live=False)
    schedule = SimpleNamespace(
        needs_detections=lambda frame: frame.number % 3 == 0,
        expects_detections=lambda _: is_expected,
    )
    inputs = prefetch.detect_key_frames(source, source, lambda frame: frame.number, schedule)
    with closing(inputs):
        actual = [detections for _, detections in islice(inputs, 7)]
    assert actual == [None, None, 3, None, None, 6, None]


@pytest.mark.parametrize("frame_count", [1, 100], ids=["stalled", "flowing"])
def test_detector_error_leaks_no_thread(frame_count):
    threads = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        list(prefetch.detect_frames(CountingSource(frame_count, live=True), lambda _: 1 / 0))
    assert set(threading.enumerate()) <= threads
