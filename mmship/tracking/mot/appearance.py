"""The appearance gallery of a track: alignment by correlation, comparison by the STMS model."""

import math
from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np

from mmship.structures.bbox import Array
from mmship.tracking.patches import crop_gray_patches, crop_patch
from mmship.tracking.sparse.appearance_model import SparseModel, SparseModelConfig
from mmship.tracking.sparse.descriptors import PATCH_SIZE_PIXELS

GALLERY_SIZE = 4
PATCH_SPACING_SECONDS = 0.7
# A stored patch shows the box at the first size, centered in its context at the second.
BOX_SIZE_PIXELS = (48, 24)
CONTEXT_SIZE_PIXELS = (60, 30)
MIN_PART_SIDE_PIXELS = 4
OFFSET_COST = 0.3  # In correlation, per box size between a part and its expected position.
_LAB_WEIGHTS = np.array([0.4, 1, 1], np.float32)  # Lightness varies most with the exposure.
_MODEL_CONFIG = SparseModelConfig(iterations=10)


@dataclass(frozen=True, slots=True)
class Alignment:
    """The best match of a detection in the newest patch of a gallery."""

    correlation: float
    detection_cxcywh: Array  # In the frame.
    window_cxcywh: Array  # The same area in the patch.
    box_cxcywh: Array  # The whole ship in the frame, as this match implies.


class AppearanceGallery:
    """Recent color patches of a whole, unoccluded ship.

    Attributes:
        box_size: The ship's (width, height) in the frame of the newest patch.
        time: That frame's time in seconds.
        is_stale: Set when the ship's size has changed since. The next patch clears it.
    """

    def __init__(self, image: Array, box_cxcywh: Array, time: float) -> None:
        self._patches: deque[Array] = deque(maxlen=GALLERY_SIZE)
        self._append_time = -math.inf
        self.add_patch(image, box_cxcywh, time)

    def add_patch(self, image: Array, box_cxcywh: Array, time: float) -> None:
        if abs(time - self._append_time) < PATCH_SPACING_SECONDS:
            self._patches.pop()
        else:
            self._append_time = time
        self.box_size, self.time, self.is_stale = box_cxcywh[2:].copy(), time, False
        context_size = self.box_size * CONTEXT_SIZE_PIXELS / BOX_SIZE_PIXELS
        context_box = np.concatenate([box_cxcywh[:2], context_size])
        self._patches.append(crop_patch(image, context_box, CONTEXT_SIZE_PIXELS))

    def align_full(self, image: Array, detection_cxcywh: Array) -> Alignment:
        """Match a detection as the whole ship, at any scale and aspect ratio."""
        correlation, window = self._match(image, detection_cxcywh, np.array(BOX_SIZE_PIXELS))
        return Alignment(correlation, detection_cxcywh, window, detection_cxcywh)

    def align_part(
        self, image: Array, detection_cxcywh: Array, expected_center: Array | None = None
    ) -> Alignment:
        """Match a detection as a part of the ship, at the stored scale."""
        scale, center = BOX_SIZE_PIXELS / self.box_size, detection_cxcywh[:2]
        size = (detection_cxcywh[2:] * scale).round().clip(MIN_PART_SIDE_PIXELS, BOX_SIZE_PIXELS)
        part = np.concatenate([center, size / scale])
        offset = None if expected_center is None else (center - expected_center) * scale
        correlation, window = self._match(image, part, size.astype(int), offset)
        ship_center = center - (window[:2] - np.divide(CONTEXT_SIZE_PIXELS, 2)) / scale
        return Alignment(correlation, part, window, np.concatenate([ship_center, self.box_size]))

    def compute_color_distance(self, image: Array, alignment: Alignment) -> float:
        """Return the lowest Wasserstein distance to a patch, summed over 8-bit Lab channels."""
        crops = [crop_patch(patch, alignment.window_cxcywh, (16, 8)) for patch in self._patches]
        crops.append(crop_patch(image, alignment.detection_cxcywh, (16, 8)))
        colors = cv2.cvtColor(np.vstack(crops), cv2.COLOR_BGR2Lab).reshape(len(crops), -1, 3)
        quantiles = np.sort(colors, axis=1) * _LAB_WEIGHTS
        return float(np.abs(quantiles[:-1] - quantiles[-1]).mean(axis=1).sum(axis=1).min())

    def compute_sparse_error(self, image: Array, alignment: Alignment) -> float:
        """Return the STMS reconstruction error, from 0 to 1, of the aligned area."""
        window, detection = alignment.window_cxcywh[None], alignment.detection_cxcywh[None]
        templates = [crop_gray_patches(patch, window, PATCH_SIZE_PIXELS) for patch in self._patches]
        model = SparseModel(np.concatenate(templates), _MODEL_CONFIG)
        coding = model.encode_candidates(crop_gray_patches(image, detection, PATCH_SIZE_PIXELS))
        return float(coding.errors[0])

    def _match(
        self, image: Array, box_cxcywh: Array, size: Array, expected_offset: Array | None = None
    ) -> tuple[float, Array]:
        """Find the box, resized to `size`, in the newest patch. Return correlation and window."""
        query = crop_patch(image, box_cxcywh, (int(size[0]), int(size[1])))
        scores = correlations = cv2.matchTemplate(self._patches[-1], query, cv2.TM_CCOEFF_NORMED)
        if expected_offset is not None:
            x, y = (
                (np.arange(count) - (count - 1) / 2 - offset) / side
                for count, offset, side in zip(
                    scores.shape[::-1], expected_offset, BOX_SIZE_PIXELS, strict=True
                )
            )
            scores = correlations - OFFSET_COST * np.hypot(x, y[:, None])
        row, column = divmod(int(scores.argmax()), scores.shape[1])
        return float(correlations[row, column]), np.concatenate([(column, row) + size / 2, size])
