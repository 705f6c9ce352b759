"""An H.264 MP4 writer. Its files play in browsers, even after a crash."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2

from mmship.structures.bbox import Array
from mmship.utils.fileio import wrap_write_errors

TICKS_PER_SECOND = 90_000
# Fragments of half a second reach the file at once. Closing it makes it an ordinary MP4.
_MP4_OPTIONS = {
    "movflags": "hybrid_fragmented+delay_moov",
    "frag_duration": "500000",
    "flush_packets": "1",
}
# A constant quantizer skips x264's rate-control analysis, a fifth of the encoding time.
_H264_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "qp": "24"}

type FrameWriter = Callable[[Array, float], None]


@contextmanager
def open_video_writer(path: Path, fps: float) -> Iterator[FrameWriter]:
    """Yield `write_frame(image, seconds)`. The first image sets the size; `fps` is only nominal."""
    path.parent.mkdir(parents=True, exist_ok=True)
    container = av.open(str(path.absolute()), "w", "mp4", options=_MP4_OPTIONS)
    stream = container.add_stream(
        "libx264", Fraction(fps).limit_denominator(1001), options=_H264_OPTIONS
    )
    stream.cctx.pix_fmt = "yuv420p"
    stream.time_base = stream.cctx.time_base = Fraction(1, TICKS_PER_SECOND)
    stream.cctx.colorspace = 5  # BT.601, which OpenCV converts by.
    last_tick = -1

    def write_frame(image: Array, seconds: float) -> None:
        nonlocal last_tick
        if image.shape[0] % 2 or image.shape[1] % 2:  # 4:2:0 needs even sides.
            bottom, right = image.shape[0] % 2, image.shape[1] % 2
            image = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
        if last_tick < 0:
            stream.cctx.height, stream.cctx.width = image.shape[:2]
        planes: Array = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        frame.pts = last_tick = max(round(seconds * TICKS_PER_SECOND), last_tick + 1)
        frame.time_base = Fraction(1, TICKS_PER_SECOND)
        with wrap_write_errors(path):
            container.mux(stream.encode(frame))

    try:
        yield write_frame
    finally:
        with wrap_write_errors(path), container:
            if last_tick >= 0:
                container.mux(stream.encode())
