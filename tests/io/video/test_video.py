from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from mmship import InputError
from mmship.io.image import write_image
from mmship.io.video.base import SourceState
from mmship.io.video.decoded_image import DecodedImage
from mmship.io.video.factory import open_video_source
from mmship.io.video.file_source import FileSource
from mmship.io.video.writer import open_video_writer


def test_writer_outputs_h264_and_preserves_times_and_colors():
    times, color = [0, 0.04, 0.5, 0.52, 3], (200, 90, 30)
    with open_video_writer(Path("a.mp4"), 25) as write:
        for time in times:
            write(np.full((35, 51, 3), color, np.uint8), time)
    with av.open("a.mp4") as container:
        codec = container.streams.video[0].cctx
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 52, 36)
    reader = FileSource("a.mp4")
    frames = list(reader)
    assert [frame.time for frame in frames] == pytest.approx(times) and reader.error_message is None
    np.testing.assert_allclose(frames[-1].image[9, 9], color, atol=4)


def encode_video(name, codec="libx264", *, fps=25, ticks=range(50), configure=None, **options):
    """Write a noisy frame with a white top left corner at each of `ticks`, in units of 1/fps."""
    rng = np.random.default_rng(0)
    codec_options = {"g": "10", "bf": "2", "b_strategy": "0"} if codec != "mjpeg" else {}
    with av.open(name, "w", options=options) as container:
        stream = container.add_stream(codec, fps, codec_options, width=96, height=64)
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if configure:
            configure(stream)
        for tick in ticks:
            image = rng.integers(0, 99, (64, 96, 3), np.uint8)
            image[:16, :16] = 255
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(name)


def read_times(source):
    return [frame.time for frame in source]


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_display_matrix_is_applied(quarter_turns, is_mirrored):
    def set_matrix(stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored)

    plain = next(iter(FileSource(encode_video("a.mp4", ticks=[0]))))
    frame = next(iter(FileSource(encode_video("b.mp4", ticks=[0], configure=set_matrix))))
    for actual, stored in ((frame.image, plain.image), (frame.luma, plain.luma)):
        expected = np.rot90(stored, quarter_turns)
        np.testing.assert_array_equal(actual, expected[:, ::-1] if is_mirrored else expected)
    assert frame.size == frame.image.shape[1::-1]


def test_sample_aspect_ratio_gives_display_size():
    def set_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(3, 2)

    with open_video_source(encode_video("a.mp4", configure=set_ratio)) as source:
        image = next(iter(source)).image
    assert image.shape == (64, 144, 3) and source.display_scale == (1.5, 1)
    assert image[:14, :22].min() > 200 > image[:14, 27:].max()
    assert next(iter(FileSource("a.mp4"))).size == (96, 64)


def test_luma_and_size_need_no_color_conversion(monkeypatch):
    monkeypatch.delattr(DecodedImage, "convert_to_bgr")
    frame = next(iter(FileSource(encode_video("a.mp4"))))
    assert frame.size == (96, 64) and frame.luma[:14, :14].min() > 200 > frame.luma[20:].max()


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.h264", "libx264"), ("a.m2v", "mpeg2video"), ("a.avi", "libx264"), ("a.avi", "mpeg4")],
)
def test_raw_streams_and_avi_with_b_frames_are_timed_correctly(name, codec):
    source = FileSource(encode_video(name, codec, fps=10))
    assert read_times(source) == pytest.approx(np.arange(50) / 10)
    assert (source.fps, source.error_message) == (10, None)


@pytest.mark.parametrize(("first_tick", "second_tick"), [(5000, 0), (0, 0), (0, 900_000)])
def test_mpegts_clock_reset_keeps_time_continuous(first_tick, second_tick):
    parts = [
        encode_video("part.ts", ticks=range(tick, tick + 30)).read_bytes()
        for tick in (first_tick, second_tick)
    ]
    Path("a.ts").write_bytes(b"".join(parts))
    source = FileSource("a.ts")
    assert read_times(source) == pytest.approx(np.arange(60) / 25, abs=1e-3)
    assert source.error_message is None


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.flv"])
def test_pause_in_recording_is_a_gap_and_no_error(name):
    source, gaps = FileSource(encode_video(name, ticks=[*range(25), *range(750, 775)])), []
    source.on_gap = gaps.append
    assert read_times(source)[25] == pytest.approx(30) and source.error_message is None
    assert [(gap.start, gap.end) for gap in gaps] == [pytest.approx((0.96, 30))]


def test_fps_overrides_timestamps():
    with open_video_source(encode_video("a.mp4"), fps=0.2) as source:
        assert source.fps == 0.2 and read_times(source) == pytest.approx(np.arange(50) * 5)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *((f"a.{extension}", "libx264") for extension in ("mp4", "mkv", "ts", "flv", "avi")),
        ("a.avi", "mjpeg"),
        ("a.mpg", "mpeg2video"),
        ("a.wmv", "mpeg4"),
    ],
)
def test_frames_lost_to_corruption_are_reported(name, codec):
    path, rng, loss_count = encode_video(name, codec), np.random.default_rng(0), 0
    data = path.read_bytes()
    for index in range(12):
        start = int(len(data) * rng.uniform(0.25, 0.6))
        size = int(len(data) * rng.uniform(0.03, 0.1))
        filler = rng.bytes(size) if index % 2 else bytes(size)
        path.write_bytes(data[:start] + filler + data[start + size :])
        source = FileSource(path)
        times = read_times(source)
        assert times == sorted(set(times))
        if len(times) < 50:
            loss_count += 1
            assert source.error_message and len(times) > 25
    assert loss_count


def write_frames(directory, count):
    for index in range(1, count + 1):
        write_image(Path(directory, f"{index}.png"), np.full((8, 8), index, np.uint8))


def test_unreadable_image_is_skipped_and_reported():
    write_frames("clip", 5)
    Path("clip/2.png").write_bytes(b"")
    source = FileSource("clip", 1)
    assert [(frame.number, frame.time) for frame in source] == [(1, 0), (3, 2), (4, 3), (5, 4)]
    assert "2.png" in source.error_message and "skipped 1 of 5" in source.error_message


def test_directory_uses_seqinfo_frame_rate():
    write_frames("clip/img1", 2)
    Path("clip/seqinfo.ini").write_text("[Sequence]\nname=100%\nframeRate=14\n")
    assert [FileSource(*arguments).fps for arguments in (["clip"], ["clip/img1"])] == [14, 14]
    assert FileSource("clip", 5).fps == 5
    for value in ("fast", "0", "nan"):
        Path("clip/seqinfo.ini").write_text(f"[Sequence]\nframeRate={value}\n")
        with pytest.raises(InputError, match=r"seqinfo\.ini: .*frameRate"):
            FileSource("clip")


def test_recordings_continue_numbers_and_times():
    paths = [encode_video("a.mp4"), encode_video("b.mkv", fps=10, ticks=range(10))]
    with open_video_source(paths, start_time="2026-05-01T06:30:00+02:00") as source:
        frames = list(source)
    assert [frame.number for frame in frames] == list(range(1, 61))
    assert frames[-1].timestamp == datetime(2026, 5, 1, 4, 30, 2, 900_000, UTC)
    assert source.format_timestamp(frames[50].time) == "2026-05-01T06:30:02.000+02:00"
    assert source.input_paths == paths and source.get_status().is_complete


def test_start_times_give_gaps_and_remove_overlaps():
    start_times = [f"2026-05-01T06:{time}Z" for time in ("00:00", "00:01", "10:00")]
    gaps, paths = [], [encode_video("a.mp4")] * 3
    with open_video_source(paths, start_time=start_times) as source:
        source.on_gap = gaps.append
        times = read_times(source)
    assert times == pytest.approx([*np.arange(75) / 25, *(600 + np.arange(50) / 25)])
    assert [(gap.start, gap.end) for gap in gaps] == [pytest.approx((3, 600))]


@pytest.mark.parametrize(
    ("start_time", "cause"),
    [
        ("6:30 today", "expected ISO 8601"),
        (["2026-05-01"] * 3, "one per recording"),
        (["2026-05-02", "2026-05-01"], "after the previous"),
    ],
)
def test_invalid_start_time_is_rejected(start_time, cause):
    paths = [encode_video("a.mp4", ticks=[0])] * 2
    with pytest.raises(InputError, match=cause), open_video_source(paths, start_time=start_time):
        pass


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4")]
)
def test_truncated_file_yields_frames_and_reports_error(name, codec):
    path = encode_video(name, codec, **({"movflags": "faststart"} if name == "a.mp4" else {}))
    intact = FileSource(path)
    assert (len(list(intact)), intact.error_message) == (50, None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    reader = FileSource(path)
    assert 10 < len(list(reader)) < 50
    assert reader.error_message.startswith(name) and "truncated" in reader.error_message


def test_directory_is_read_in_natural_order():
    for index in (1, 2, 10):
        write_image(Path(f"clip/img/frame{index}.png"), np.full((8, 8), index, np.uint8))
    assert [(f.image[0, 0, 0], f.time) for f in FileSource("clip", 2)] == [
        (1, 0),
        (2, 0.5),
        (10, 1),
    ]


def test_close_ends_iteration_and_status_is_a_snapshot():
    source = FileSource(encode_video("a.mp4", "libx264"))
    frames, before = iter(source), source.get_status()
    next(frames)
    assert (before.state, source.get_status().state) == (SourceState.CONNECTING, SourceState.ONLINE)
    source.close()
    assert not list(frames) and source.get_status().state is SourceState.CLOSED


@pytest.mark.parametrize("name", ["notes.txt", "notes.mp4", "notes.jpg", "missing.mp4"])
def test_non_video_input_is_rejected(name):
    if name.startswith("notes"):
        Path(name).write_text("Not a video at all.\n" * 500)
    with pytest.raises(InputError, match=f"^{name}: "):
        list(FileSource(name))
