"""Resizing and padding of the network input."""

import math
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np

from mmship.io.image import resize_antialiased
from mmship.structures.bbox import Array, Size
from mmship.utils.constants import MAX_INPUT_SIDE_PIXELS, MAX_STRIDE_PIXELS

PAD_VALUE = 114


@dataclass(frozen=True, slots=True)
class Preprocessor:
    """Resizes an image, and pads it on the right and at the bottom.

    Attributes:
        size: The network input's (width, height).
        keep_ratio: Keep the aspect ratio. Otherwise the image is stretched to `size`.
        max_zoom: If set, the input has the image's aspect ratio and at most the area of `size`,
            and the scale factor is at most this.
        mmdet_resize: Resize as MMDetection's `Resize` does, in one step and with its rounding.
        pad_to_stride: With `mmdet_resize`, orient `size` like the image, and pad only to a
            multiple of the stride.
        padding: The padding color, in BGR.
    """

    size: Size
    keep_ratio: bool = True
    max_zoom: float | None = None
    mmdet_resize: bool = False
    pad_to_stride: bool = False
    padding: tuple[int, ...] = (PAD_VALUE,) * 3

    def as_dict(self) -> dict[str, Any]:
        """Return the `framing` object of the export metadata."""
        return {
            "size": self.size,
            "keep_ratio": self.keep_ratio,
            "max_zoom": self.max_zoom,
            "stock": self.mmdet_resize,
            "tight": self.pad_to_stride,
            "padding": self.padding,
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        """Parse the output of `as_dict`. Format 1 has no `stock`, `tight` or `padding` key."""
        width, height = map(int, content["size"])
        blue, green, red = map(int, content.get("padding", (PAD_VALUE,) * 3))
        return cls(
            size=(width, height),
            keep_ratio=content.get("keep_ratio", True),
            max_zoom=content.get("max_zoom"),
            mmdet_resize=content.get("stock", False),
            pad_to_stride=content.get("tight", False),
            padding=(blue, green, red),
        )

    def compute_sizes(self, image_size: Size) -> tuple[Size, Size]:
        """Return the (width, height) after resizing, and after padding."""
        width, height = image_size
        if not self.keep_ratio:
            return self.size, self.size
        if self.mmdet_resize:
            limits = sorted(self.size, reverse=width > height) if self.pad_to_stride else self.size
            scale_factor = min(limits[0] / width, limits[1] / height)
            scaled = (
                max(int(width * scale_factor + 0.5), 1),
                max(int(height * scale_factor + 0.5), 1),
            )
            return scaled, round_up_to_stride(scaled) if self.pad_to_stride else self.size
        if self.max_zoom is None:
            scale_factor = min(self.size[0] / width, self.size[1] / height)
        else:
            equal_area_side = max(image_size) * math.sqrt(math.prod(self.size) / (width * height))
            # Round down to the stride, so that the long side needs no padding.
            long_side = round(equal_area_side) // MAX_STRIDE_PIXELS * MAX_STRIDE_PIXELS
            scale_factor = min(
                min(long_side, MAX_INPUT_SIDE_PIXELS) / max(image_size), self.max_zoom
            )
        scaled = max(round(width * scale_factor), 1), max(round(height * scale_factor), 1)
        return scaled, self.size if self.max_zoom is None else round_up_to_stride(scaled)

    def resize_and_pad(self, image: Array) -> tuple[Array, Size]:
        """Return the padded image, and its size before padding."""
        scaled, padded = self.compute_sizes((image.shape[1], image.shape[0]))
        # A stretch must equal MMDetection's Resize, which such models are validated with.
        antialias = self.keep_ratio and not self.mmdet_resize
        image = resize_antialiased(image, scaled) if antialias else cv2.resize(image, scaled)
        if padded != scaled:
            right, bottom = np.subtract(padded, scaled).tolist()
            image = cv2.copyMakeBorder(
                image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, None, self.padding
            )
        return image, scaled


def round_up_to_stride(size: Size) -> Size:
    width, height = (
        max(math.ceil(side / MAX_STRIDE_PIXELS), 2) * MAX_STRIDE_PIXELS for side in size
    )
    return width, height
