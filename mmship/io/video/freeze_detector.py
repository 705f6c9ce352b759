"""Detects a camera that keeps sending the same image."""

import cv2

from mmship.io.video.frame import Frame
from mmship.structures.bbox import Array

FROZEN_AFTER_SECONDS = 10.0
SAMPLE_INTERVAL_SECONDS = 0.5
BLOCK_SIDE_PIXELS = 8
# An encoder alters a repeated image slightly, so equality would miss most freezes.
MAX_MEAN_DIFFERENCE = 0.5  # Gray levels, over all pixels. Sensor noise exceeds it.
MAX_BLOCK_DIFFERENCE = 6  # Gray levels, in any block. A small moving ship exceeds it.


class FreezeDetector:
    """Compares sampled frames with the first frame of the current static interval."""

    def __init__(self) -> None:
        self._reference: Array | None = None
        self._reference_time = self._sample_time = -float("inf")

    def get_freeze_start(self, frame: Frame) -> float | None:
        """Return the time since which the image is frozen, or None if it is not."""
        if frame.time - self._sample_time >= SAMPLE_INTERVAL_SECONDS:
            luma, self._sample_time = frame.luma, frame.time
            if self._reference is None or not _is_same_image(luma, self._reference):
                self._reference, self._reference_time = luma.copy(), frame.time
        is_frozen = self._sample_time - self._reference_time >= FROZEN_AFTER_SECONDS
        return self._reference_time if is_frozen else None


def _is_same_image(luma: Array, reference: Array) -> bool:
    if luma.shape != reference.shape:
        return False
    difference = cv2.absdiff(luma, reference)
    if cv2.mean(difference)[0] > MAX_MEAN_DIFFERENCE:
        return False
    size = [max(side // BLOCK_SIDE_PIXELS, 1) for side in luma.shape[::-1]]
    block_means = cv2.resize(difference, size, interpolation=cv2.INTER_AREA)
    return int(block_means.max()) <= MAX_BLOCK_DIFFERENCE
