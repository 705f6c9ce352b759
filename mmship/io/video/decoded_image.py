"""Converts PyAV frames to arrays, applying the display matrix and the sample aspect ratio."""

import threading
from dataclasses import dataclass
from typing import Self

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from mmship.structures.bbox import Array, Size

MAX_SAMPLE_ASPECT_RATIO = 4.0  # A value beyond this, or below its inverse, is a corrupt tag.
_LUMA_FORMATS = {"gray", "nv12", "nv21"} | {
    f"yuv{full_range}{subsampling}p" for full_range in ("", "j") for subsampling in (420, 422, 444)
}


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.reformatter = VideoReformatter()  # It caches a context and is not thread-safe.


_thread_state = _ThreadState()


@dataclass(frozen=True, slots=True)
class DisplayTransform:
    """Maps stored pixels to displayed ones: stretch, then transpose, then flip."""

    sample_aspect_ratio: float
    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def from_frame(cls, frame: av.VideoFrame, sample_aspect_ratio: float) -> Self:
        if not 1 / MAX_SAMPLE_ASPECT_RATIO <= sample_aspect_ratio <= MAX_SAMPLE_ASPECT_RATIO:
            sample_aspect_ratio = 1.0
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls(sample_aspect_ratio)
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):  # The matrix maps (x, y) to (a x + c y, b x + d y).
            return cls(sample_aspect_ratio, True, c < 0, b < 0)
        return cls(sample_aspect_ratio, False, a < 0, d < 0)

    @property
    def scale(self) -> tuple[float, float]:
        """The stretch along the upright image's x and y axes."""
        ratio = self.sample_aspect_ratio
        return (1.0, ratio) if self.transpose else (ratio, 1.0)

    def orient_image(self, image: Array) -> Array:
        if self.transpose:
            image = cv2.transpose(image)
        if self.flip_x or self.flip_y:
            image = cv2.flip(image, -1 if self.flip_x and self.flip_y else int(self.flip_x))
        return image


@dataclass(frozen=True, slots=True)
class DecodedImage:
    """The `LazyImage` of a PyAV frame."""

    frame: av.VideoFrame
    transform: DisplayTransform

    @property
    def size(self) -> Size:
        width = max(round(self.frame.width * self.transform.sample_aspect_ratio), 1)
        height = self.frame.height
        return (height, width) if self.transform.transpose else (width, height)

    def convert_to_bgr(self) -> Array:
        converted = _thread_state.reformatter.reformat(self.frame, format="bgr24")
        return self.transform.orient_image(converted.to_ndarray())

    def get_luma(self) -> Array | None:
        if self.frame.format.name not in _LUMA_FORMATS:
            return None
        plane = self.frame.planes[0]
        if plane.line_size < 0:  # Stored bottom-up.
            return None
        rows = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)
        rows.flags.writeable = False  # The decoder still predicts from this buffer.
        return self.transform.orient_image(rows[: plane.height, : plane.width])


class VideoDecoder:
    """Decodes one stream's packets. The first frame determines the display transform."""

    def __init__(self, stream: av.VideoStream, use_display_size: bool = True) -> None:
        self._context, self._use_display_size = stream.cctx, use_display_size
        self._container_ratio = float(stream.sample_aspect_ratio or 0)
        self._transform: DisplayTransform | None = None
        self.error_count = 0  # Packets that failed, and frames with concealed errors.

    def decode_packet(self, packet: av.Packet | None) -> list[DecodedImage]:
        """Return the frames that `packet` completes. None flushes the decoder."""
        try:
            frames = self._context.decode(packet)
        except av.FFmpegError:
            self.error_count += 1
            return []
        images = []
        for frame in frames:
            if self._transform is None:
                ratio = self._container_ratio or float(self._context.sample_aspect_ratio or 1)
                ratio = ratio if self._use_display_size else 1.0
                self._transform = DisplayTransform.from_frame(frame, ratio)
            self.error_count += frame.is_corrupt
            images.append(DecodedImage(frame, self._transform))
        return images
