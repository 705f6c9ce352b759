"""Video frames, whose pixels are converted to BGR only when they are read."""

from datetime import datetime
from threading import Lock
from typing import Protocol

import cv2
import numpy as np

from mmship.structures.bbox import Array, Size


class LazyImage(Protocol):
    """Decoded pixels in their native format. Both conversions return upright images."""

    @property
    def size(self) -> Size: ...

    def convert_to_bgr(self) -> Array: ...

    def get_luma(self) -> Array | None:
        """Return the (H, W) uint8 Y plane without a copy, or None if there is none."""


class Frame:
    """One frame of a source. Any thread may read it.

    Attributes:
        number: The position in the source, from 1.
        time: Seconds since the source's start. It always increases.
        timestamp: The wall-clock time in UTC, or None for a recording with no start time.
        size: The (width, height) of `image`. A source gives each frame its first frame's size.
        pixels: The image before conversion and resizing.
    """

    __slots__ = ("_image", "_lock", "number", "pixels", "size", "time", "timestamp")

    def __init__(
        self,
        number: int,
        time: float,
        image: Array | LazyImage,
        timestamp: datetime | None = None,
        size: Size | None = None,
    ) -> None:
        self.number, self.time, self.timestamp, self.pixels = number, time, timestamp, image
        self.size: Size = size or (
            (image.shape[1], image.shape[0]) if isinstance(image, np.ndarray) else image.size
        )
        self._image: Array | None = None
        self._lock = Lock()

    @property
    def image(self) -> Array:
        """(H, W, 3) uint8 BGR, converted on the first access."""
        with self._lock:
            if self._image is None:
                pixels = self.pixels
                image = pixels if isinstance(pixels, np.ndarray) else pixels.convert_to_bgr()
                is_resized = image.shape[1::-1] != self.size
                self._image = cv2.resize(image, self.size) if is_resized else image
            return self._image

    @property
    def luma(self) -> Array:
        """Read-only uint8 grayscale with the view of `image`, in any resolution and range."""
        luma = None if isinstance(self.pixels, np.ndarray) else self.pixels.get_luma()
        return cv2.cvtColor(self.image, cv2.COLOR_BGR2GRAY) if luma is None else luma
