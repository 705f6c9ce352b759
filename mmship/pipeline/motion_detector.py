"""Frame differencing that finds new motion between detector runs."""

import math

import cv2
import numpy as np

from mmship.io.video.base import Frame
from mmship.structures.bbox import Array, Size

ANALYSIS_AREA_PIXELS = 480 * 270  # The lengths below are at this resolution.
MIN_CHANGED_PIXELS = 8
MIN_DIFFERENCE_LEVELS = 20
NOISE_MARGIN_RATIO = 1.5
NOISE_HALF_LIFE_SECONDS = 10.0
NOISE_RADIUS_PIXELS = 15
BOX_MARGIN_RATIO = 0.3
BOX_MARGIN_PIXELS = 4


class MotionDetector:
    """Compares the luma of frames with that of a reference frame.

    Each pixel's threshold follows the recent differences around it, so recurring motion such as
    waves, trees and road traffic stops triggering.

    Args:
        include_mask: (H, W) bool. Motion outside it is ignored.
    """

    def __init__(self, size: Size, include_mask: Array | None = None) -> None:
        self._scale_factor = min(math.sqrt(ANALYSIS_AREA_PIXELS / math.prod(size)), 1)
        width, height = (max(round(side * self._scale_factor), 1) for side in size)
        self._size = width, height
        self._min_thresholds = np.full((height, width), MIN_DIFFERENCE_LEVELS, np.uint8)
        if include_mask is not None:
            is_included = cv2.resize(include_mask.astype(np.uint8), self._size) > 0
            self._min_thresholds[~is_included] = 255
        self._thresholds: Array = self._min_thresholds
        self._noise: Array = np.zeros((height, width), np.float32)
        self._box_mask: Array = np.zeros((height, width), np.uint8)
        self._reference: Array | None = None
        self._reference_time = 0.0

    def has_new_motion(self, frame: Frame) -> bool:
        if self._reference is None:
            return True
        difference = cv2.absdiff(cv2.resize(frame.luma, self._size), self._reference)
        return int(np.count_nonzero(difference > self._thresholds)) >= MIN_CHANGED_PIXELS

    def set_reference(self, frame: Frame, boxes: Array) -> None:
        """Compare later frames with `frame`, except within the (N, 4) xyxy `boxes`."""
        luma = cv2.resize(frame.luma, self._size)
        if self._reference is not None:
            difference = cv2.subtract(cv2.absdiff(luma, self._reference), self._box_mask)
            kernel = np.ones((2 * NOISE_RADIUS_PIXELS + 1,) * 2, np.uint8)
            self._noise *= 0.5 ** (abs(frame.time - self._reference_time) / NOISE_HALF_LIFE_SECONDS)
            np.maximum(self._noise, cv2.dilate(difference, kernel), out=self._noise)
        self._reference, self._reference_time = luma, frame.time

        boxes = boxes * self._scale_factor
        margins = BOX_MARGIN_RATIO * (boxes[:, 2:] - boxes[:, :2]) + BOX_MARGIN_PIXELS
        self._box_mask.fill(0)
        for x1, y1, x2, y2 in (boxes + np.hstack([-margins, margins])).clip(0).astype(int).tolist():
            self._box_mask[y1:y2, x1:x2] = 255
        thresholds = cv2.convertScaleAbs(self._noise, alpha=NOISE_MARGIN_RATIO)
        self._thresholds = np.maximum(np.maximum(thresholds, self._min_thresholds), self._box_mask)
