"""A discriminative correlation filter that proposes candidate positions."""

import math

import cv2
import numpy as np
from scipy import fft

from mmship.structures.bbox import Array
from mmship.tracking.patches import crop_patch
from mmship.tracking.sot.color_model import ColorModel
from mmship.tracking.sot.dense_features import CELL_SIZE_PIXELS, compute_dense_features


class CorrelationFilter:
    """A correlation filter whose spatial support is limited to the target's box.

    The limit excludes the wake. It is enforced by ADMM, with one warm-started iteration per frame.
    """

    GRID_SIDE_CELLS = 40  # Cells per side of a square window.
    MIN_MARGIN_PIXELS = 24
    MARGIN_RATIO = 1.2  # Relative to the box's geometric mean side.
    LABEL_SIGMA_RATIO = 0.1  # Relative to the same.
    LEARNING_RATE = 0.03
    INITIAL_FRAME_WEIGHT = 6  # In the cumulative mean that precedes the moving average.
    TEMPORAL_REGULARIZATION = 0.1
    INITIAL_ITERATIONS = 8

    def __init__(self, image: Array, box: Array) -> None:
        box_size = box[2:]
        self.window_scale = (
            1
            + 2
            * max(self.MARGIN_RATIO * math.sqrt(box_size.prod()), self.MIN_MARGIN_PIXELS)
            / box_size
        )
        # Stretch the grid so that an elongated box still spans several rows of cells.
        stretch = np.clip(
            (self.window_scale[0] / self.window_scale[1]) ** 0.5
            * (box_size[0] / box_size[1]) ** 0.25,
            0.5,
            2,
        )
        self._grid = np.array(
            [
                2 * fft.next_fast_len(round(self.GRID_SIDE_CELLS * s / 2), True)
                for s in (stretch, 1 / stretch)
            ]
        )
        self._box_size_cells = self._grid / self.window_scale

        x, y = (_make_centered_coordinates(count) for count in self._grid)
        self._cosine_window = _compute_outer_product(
            np.cos(np.pi * x / len(x)), np.cos(np.pi * y / len(y))
        )
        inside = (
            (half + 1 - abs(values)).clip(0, 1)
            for half, values in zip(self._box_size_cells / 2, (x, y), strict=True)
        )
        self._support = 0.99 * _compute_outer_product(
            *inside
        )  # Below 1, as the filter's weight decay.
        sigma = max(self.LABEL_SIGMA_RATIO * math.sqrt(self._box_size_cells.prod()), 0.6)
        gaussians = (np.exp(-((fft.fftfreq(n, 1 / n) / sigma) ** 2) / 2) for n in self._grid)
        self._label_spectrum = fft.rfft2(_compute_outer_product(*gaussians)).real

        window = self._crop_window(image, box)
        x, y = (
            _make_centered_coordinates(n * CELL_SIZE_PIXELS) / (s * CELL_SIZE_PIXELS / 2)
            for n, s in zip(self._grid, self._box_size_cells, strict=True)
        )
        self.color_model = ColorModel(window, x, y)
        self._model_spectrum = self._compute_spectrum(window)
        self._frame_count = self.INITIAL_FRAME_WEIGHT
        self._filter = np.zeros_like(self._model_spectrum)
        self._train(self.INITIAL_ITERATIONS)

    def find_peaks(self, image: Array, box: Array, count: int) -> tuple[Array, Array]:
        """Return up to `count` boxes near `box` and their responses, in descending order."""
        spectrum = _correlate(self._filter, self._compute_spectrum(self._crop_window(image, box)))
        response = fft.fftshift(fft.irfft2(spectrum))
        local_maxima = cv2.dilate(response, np.ones((5, 5), np.uint8))
        strong = response >= min(response.max() / 2, response.max())
        rows, columns = np.nonzero((response == local_maxima) & strong)
        order = np.argsort(-response[rows, columns])[:count]
        rows, columns = rows[order], columns[order]

        logs = np.log(response.clip(1e-3))
        cells = [
            (x + _interpolate_peak(logs[y], x), y + _interpolate_peak(logs[:, x], y))
            for y, x in zip(rows, columns, strict=True)
        ]
        boxes = np.tile(box, (len(cells), 1))
        boxes[:, :2] += (cells - self._grid // 2) * box[2:] / self._box_size_cells
        return boxes, response[rows, columns]

    def update(self, image: Array, box: Array) -> None:
        window = self._crop_window(image, box)
        self.color_model.update(window)
        self._frame_count += 1
        self._model_spectrum += max(self.LEARNING_RATE, 1 / self._frame_count) * (
            self._compute_spectrum(window) - self._model_spectrum
        )
        self._train(1)

    def _train(self, iterations: int) -> None:
        power = _correlate(self._model_spectrum, self._model_spectrum).real
        power += self.TEMPORAL_REGULARIZATION * power.mean() + 1e-6
        dual: Array | int = 0
        for _ in range(iterations):
            residual = self._label_spectrum - _correlate(self._filter - dual, self._model_spectrum)
            unconstrained = self._filter + self._model_spectrum * (residual / power).conj()
            self._filter = fft.rfft2(fft.irfft2(unconstrained) * self._support)
            dual = unconstrained - self._filter

    def _crop_window(self, image: Array, box: Array) -> Array:
        columns, rows = (self._grid * CELL_SIZE_PIXELS).tolist()
        return crop_patch(
            image, np.concatenate([box[:2], box[2:] * self.window_scale]), (columns, rows)
        )

    def _compute_spectrum(self, window: Array) -> Array:
        features = compute_dense_features(window, self.color_model.compute_likelihood(window))
        features -= features.mean(axis=(1, 2), keepdims=True)
        features *= self._cosine_window
        return fft.rfft2(features)


def _correlate(a: Array, b: Array) -> Array:
    """Return the cross-correlation spectrum, summed over channels."""
    return (a.conj() * b).sum(axis=0)


def _make_centered_coordinates(count: int) -> Array:
    return np.arange(count) - (count - 1) / 2


def _compute_outer_product(horizontal: Array, vertical: Array) -> Array:
    return np.outer(vertical, horizontal).astype(np.float32)


def _interpolate_peak(values: Array, index: int) -> float:
    """Return the subpixel offset of a peak by parabolic interpolation."""
    before, peak, after = values.take([index - 1, index, index + 1], mode="wrap").tolist()
    curvature = before - 2 * peak + after
    return min(max((before - after) / (2 * curvature), -1), 1) if curvature < -1e-9 else 0.0
