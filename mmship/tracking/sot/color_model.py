"""Foreground and background color histograms."""

import cv2
import numpy as np

from mmship.structures.bbox import Array

COLOR_BIN_COUNT = 16**3
_BIN_LOOKUP_TABLE = (np.arange(256)[:, None, None] // 16 * [256, 16, 1]).astype(np.uint16)
_CHANNEL_SUM = np.ones((1, 3))


def compute_color_bins(patch: Array) -> Array:
    return cv2.transform(cv2.LUT(patch, _BIN_LOOKUP_TABLE), _CHANNEL_SUM)


class ColorModel:
    """Running histograms of the center of the box and of its surroundings.

    Args:
        x: For each column of a window, its distance from the center in half box widths.
        y: The same for its rows, in half box heights.
    """

    LEARNING_RATES = np.array([[0.03], [0.06]])  # The background changes faster.

    def __init__(self, window: Array, x: Array, y: Array) -> None:
        foreground = (1 - (x**2 + y[:, None] ** 2) / 0.6).clip(1e-9)
        background = np.maximum(abs(x), abs(y[:, None])) > 1.15
        self._weights = [weights.ravel() / weights.sum() for weights in (foreground, background)]
        self._histograms = self._compute_histograms(window)
        self.update(window)

    def update(self, window: Array) -> None:
        self._histograms += self.LEARNING_RATES * (
            self._compute_histograms(window) - self._histograms
        )
        foreground, background = self._histograms
        self._likelihoods = ((foreground + 1e-5) / (foreground + background + 1e-4)).astype(
            np.float32
        )

    def compute_likelihood(self, patch: Array) -> Array:
        """Return each pixel's foreground probability."""
        return self._likelihoods.take(compute_color_bins(patch))

    def _compute_histograms(self, window: Array) -> Array:
        bins = compute_color_bins(window).ravel().astype(np.intp)
        return np.array([np.bincount(bins, weights, COLOR_BIN_COUNT) for weights in self._weights])
