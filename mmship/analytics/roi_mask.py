"""The region of interest: detections outside it are dropped."""

from pathlib import Path

import cv2
import numpy as np

from mmship.io.image import read_image
from mmship.structures.bbox import Array, Size, xyxy_to_cxcywh
from mmship.structures.instances import Detections
from mmship.utils.errors import InputError

MAX_BLACK_LEVEL = 24  # Above JPEG's compression noise.
MIN_PAINTED_FRACTION = 0.0005
JPEG_BLOCK_PIXELS = 16
ASPECT_RATIO_TOLERANCE = 0.03


class RoiMask:
    """Reads a mask image of any scale, in which black marks the excluded pixels.

    Attributes:
        include_mask: (H, W) bool, at the frame's `size`.
    """

    def __init__(self, path: Path, size: Size) -> None:
        levels = read_image(path).max(axis=2)
        height, width = levels.shape
        if abs(width * size[1] / (height * size[0]) - 1) > ASPECT_RATIO_TOLERANCE:
            raise InputError(
                f"{path}: is {width}x{height}; expected the aspect ratio of the "
                f"{size[0]}x{size[1]} frame"
            )
        is_painted = _find_painted_pixels(levels).astype(np.uint8)
        self.include_mask = cv2.resize(is_painted, size, interpolation=cv2.INTER_NEAREST_EXACT) == 0
        if self.include_mask.all() or not self.include_mask.any():
            raise InputError(f"{path}: a mask needs both black (excluded) and non-black pixels")

    def filter_detections(self, detections: Detections) -> Detections:
        """Keep the detections whose box center is in the region."""
        max_indices = [self.include_mask.shape[1] - 1, self.include_mask.shape[0] - 1]
        x, y = xyxy_to_cxcywh(detections.boxes)[:, :2].clip(0, max_indices).astype(int).T
        return detections[self.include_mask[y, x]]


def _find_painted_pixels(levels: Array) -> Array:
    """Return the darkest flat areas of an (H, W) image. Dark water is lighter, or not flat."""
    is_dark, kernel = levels <= MAX_BLACK_LEVEL, np.ones((3, 3), np.uint8)
    if len(unique_levels := np.unique(levels)) <= 2:
        return is_dark & (levels == unique_levels[0])
    is_flat = cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, kernel) == 0
    counts = np.bincount(levels[is_flat & is_dark], minlength=1)
    paint_level = int((counts > MIN_PAINTED_FRACTION * levels.size).argmax())
    painted = cv2.morphologyEx((levels <= paint_level).astype(np.uint8), cv2.MORPH_OPEN, kernel)
    # JPEG leaves ringing within a block of a painted edge, in proportion to the edge's contrast.
    block = np.ones((2 * JPEG_BLOCK_PIXELS + 1,) * 2, np.uint8)
    is_ringing = is_dark & (levels <= paint_level + cv2.dilate(levels, block) // 2)
    return (painted > 0) | is_ringing & (cv2.dilate(painted, block) > 0)
