"""Subpixel position, size and aspect ratio by Lucas-Kanade registration."""

import cv2
import numpy as np

from mmship.structures.bbox import Array
from mmship.tracking.patches import crop_gray_patches

PATCH_SIDE_PIXELS = 32
_COORDINATES = ((np.arange(PATCH_SIDE_PIXELS) + 0.5) / PATCH_SIDE_PIXELS - 0.5).astype(np.float32)
_BORDER_TAPER = np.outer(*[((0.5 - abs(_COORDINATES)) * 8).clip(0, 1)] * 2)


class LucasKanadeAligner:
    """Registers a box to a moving-average template.

    Pixels with high temporal variance (water) or a high residual (occluders) are downweighted.
    """

    CONTEXT_SCALE = np.array([1, 1, 1.2, 1.2])  # Includes the object's contour.
    LEARNING_RATE = 0.05
    INITIAL_TEMPLATE_RATE = 0.05
    # The expected change per frame in x and y (in patch sides), log size and log aspect.
    PRIOR_STDS = np.array([0.003, 0.003, 0.012, 0.005])
    EFFECTIVE_PIXEL_COUNT = 60  # Independent pixels per patch.
    ITERATIONS = 2

    def __init__(self, image: Array, box: Array) -> None:
        self._template = self._crop_normalized_patch(image, box)
        self._initial_template = self._template.copy()
        self.initial_similarity = 1.0  # To the initial template, from 0 to 1.
        self._variance = np.full_like(self._template, 0.1)

    def align(self, image: Array, box: Array) -> Array:
        pixel_weights = _BORDER_TAPER / (self._variance / self._variance.mean() + 0.5)
        pixel_weights /= pixel_weights.sum()
        prior, total_step = self.PRIOR_STDS**-2.0, np.zeros(4)
        for _ in range(self.ITERATIONS):
            patch = self._crop_normalized_patch(image, box)
            difference, mean = self._template - patch, (self._template + patch) / 2
            dx = cv2.Sobel(mean, -1, 1, 0, ksize=1, scale=PATCH_SIDE_PIXELS / 2)
            dy = cv2.Sobel(mean, -1, 0, 1, ksize=1, scale=PATCH_SIDE_PIXELS / 2)
            width_gradient, height_gradient = dx * _COORDINATES, dy * _COORDINATES[:, None]
            jacobian = np.array(
                [dx, dy, width_gradient + height_gradient, width_gradient - height_gradient]
            ).reshape(4, -1)
            local_error = _compute_local_mean(difference**2)
            weights = (
                self.EFFECTIVE_PIXEL_COUNT
                * pixel_weights
                / (local_error + np.vdot(local_error, pixel_weights) + 1e-3)
            )
            weighted = jacobian * weights.ravel()
            step = np.linalg.solve(
                weighted @ jacobian.T + np.diag(prior),
                weighted @ difference.ravel() - prior * total_step,
            )
            total_step += step
            center = box[:2] + step[:2] * box[2:] * self.CONTEXT_SCALE[2:]
            box = np.concatenate([center, box[2:] * np.exp([step[2] + step[3], step[2] - step[3]])])
        return box

    def update(self, image: Array, box: Array) -> None:
        difference = self._crop_normalized_patch(image, box) - self._template
        # While the initial template still matches, it limits template drift.
        similarity = max(
            cv2.matchTemplate(self._template, self._initial_template, cv2.TM_CCORR_NORMED).item(), 0
        )
        self.initial_similarity = min(similarity, 1) ** 4
        correction = (
            self.INITIAL_TEMPLATE_RATE
            * self.initial_similarity
            * (self._initial_template - self._template)
        )
        self._template += self.LEARNING_RATE * difference + correction
        self._variance += 0.1 * (_compute_local_mean(difference**2) + 1e-6 - self._variance)

    def _crop_normalized_patch(self, image: Array, box: Array) -> Array:
        """Return a band-passed patch of normalized contrast, invariant to lighting and haze."""
        gray = crop_gray_patches(
            image, box[None] * self.CONTEXT_SCALE, (PATCH_SIDE_PIXELS, PATCH_SIDE_PIXELS)
        )[0]
        band_passed: Array = cv2.GaussianBlur(gray, (0, 0), 0.8) - cv2.GaussianBlur(gray, (0, 0), 4)
        return band_passed / (band_passed.std() + 1)


def _compute_local_mean(values: Array) -> Array:
    return cv2.GaussianBlur(values, (0, 0), 1.5)
