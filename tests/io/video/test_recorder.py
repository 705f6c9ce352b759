import resource
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from mmship.io.video.file_source import FileSource
from mmship.io.video.recorder import RETRY_SECONDS, VideoRecorder

FPS, PATH = 25, Path("out/video.mp4")


def get_used_bytes():
    return sum(path.stat().st_size for path in PATH.parent.iterdir())


def record_noise(recorder, frame_count, start=0.0):
    """Return the peak size of the directory."""
    rng, sizes = np.random.default_rng(0), []
    for index in range(frame_count):
        recorder.write_frame(
            rng.integers(256, size=(64, 64, 3), dtype=np.uint8), start + index / FPS
        )
        sizes.append(get_used_bytes())
    return max(sizes)


@pytest.fixture
def small_disk(monkeypatch):
    """Simulate a disk of 1 MB that holds only the output directory."""

    def get_disk_usage(_):
        return SimpleNamespace(total=10**6, free=10**6 - get_used_bytes())

    monkeypatch.setattr("shutil.disk_usage", get_disk_usage)


def test_segments_stay_within_limit_across_runs_and_keep_other_files():
    PATH.parent.mkdir()
    Path("out/video-of-mine.mp4").touch()
    for _ in range(2):
        with VideoRecorder(PATH, FPS, 1e6) as recorder:
            assert record_noise(recorder, 500) < 1e6
    *segments, unrelated = sorted(PATH.parent.iterdir())
    indices = [int(segment.name.split("-")[1]) for segment in segments]
    assert unrelated.name == "video-of-mine.mp4" and recorder.error_message is None
    assert indices == list(range(indices[0], indices[-1] + 1)) and indices[0] > len(indices) > 3
    assert all(list(FileSource(segment)) for segment in segments)


def test_oldest_segments_are_deleted_when_disk_fills(small_disk):
    with VideoRecorder(PATH, FPS, 20e9) as recorder:
        assert record_noise(recorder, 600) < 0.6e6
    assert recorder.error_message is None and not list(PATH.parent.glob("video-00001-*"))


def test_segments_resume_when_space_returns(small_disk):
    PATH.parent.mkdir()
    Path("out/other").write_bytes(bytes(900_000))
    with VideoRecorder(PATH, FPS, 20e9) as recorder:
        assert record_noise(recorder, 5) == 900_000
        Path("out/other").unlink()
        record_noise(recorder, 5, RETRY_SECONDS + 1)
    assert len(list(FileSource(next(PATH.parent.iterdir())))) == 5


def test_single_video_is_given_up_when_disk_fills(small_disk, caplog):
    with VideoRecorder(PATH, FPS) as recorder:
        assert record_noise(recorder, 400) < 0.6e6
    assert "disk is almost full" in recorder.error_message and len(caplog.records) == 1
    assert 50 < len(list(FileSource(PATH))) < 400


def test_write_error_does_not_propagate():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with VideoRecorder(PATH, FPS) as recorder:
            record_noise(recorder, 100)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert recorder.error_message == f"{PATH}: video is incomplete: File too large"
