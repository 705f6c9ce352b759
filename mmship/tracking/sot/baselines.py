"""The two trackers that Chen et al. compare with. The paper gives no settings for either."""

import cv2
import numpy as np

from mmship.structures.bbox import Array
from mmship.tracking.patches import crop_patch
from mmship.tracking.sot.base import TrackEstimate, TrackState, clip_to_image
from mmship.tracking.sot.color_model import COLOR_BIN_COUNT, compute_color_bins


class KalmanTracker:
    """A constant-velocity Kalman filter that measures by matching the first frame's patch."""

    PATCH_SIDE_PIXELS = 32
    SEARCH_WINDOW_SCALE = 3  # In box sizes.
    MIN_SIMILARITY = 0.5

    def __init__(self, image: Array, box: Array, rng: np.random.Generator) -> None:
        self._size = box[2:]
        self._template = crop_patch(image, box, (self.PATCH_SIDE_PIXELS, self.PATCH_SIDE_PIXELS))
        self._filter = kalman = cv2.KalmanFilter(4, 2, 0, cv2.CV_64F)
        kalman.transitionMatrix = np.eye(4) + np.eye(4, k=2)
        kalman.measurementMatrix = np.eye(2, 4)
        kalman.processNoiseCov = np.diag([1, 1, 0.1, 0.1])
        kalman.measurementNoiseCov = np.eye(2)
        kalman.errorCovPost = np.diag([1.0, 1, 25, 25])
        kalman.statePost = np.array([*box[:2], 0, 0])[:, None]

    def step(self, image: Array) -> TrackEstimate:
        center = self._filter.predict().ravel()[:2]
        window = crop_patch(
            image,
            np.r_[center, self._size * self.SEARCH_WINDOW_SCALE],
            (self.PATCH_SIDE_PIXELS * self.SEARCH_WINDOW_SCALE,) * 2,
        )
        similarities = cv2.matchTemplate(window, self._template, cv2.TM_CCOEFF_NORMED)
        _, similarity, _, location = cv2.minMaxLoc(similarities)
        is_matched = similarity >= self.MIN_SIMILARITY
        if is_matched:
            shift = (
                (np.array(location) - len(similarities) // 2) * self._size / self.PATCH_SIDE_PIXELS
            )
            center = self._filter.correct((center + shift)[:, None]).ravel()[:2]
        box = clip_to_image(np.r_[center, self._size], image)
        return TrackEstimate(
            box, max(similarity, 0), TrackState.TRACKED if is_matched else TrackState.LOST
        )


class MeanShiftTracker:
    """Comaniciu's kernel tracker: mean shift on the similarity of color histograms."""

    PATCH_SIDE_PIXELS = 32
    MAX_ITERATIONS = 20
    MIN_SIMILARITY = 0.5

    def __init__(self, image: Array, box: Array, rng: np.random.Generator) -> None:
        self._box = box
        coordinates = (np.arange(self.PATCH_SIDE_PIXELS) + 0.5) / self.PATCH_SIDE_PIXELS - 0.5
        self._offsets = np.stack(np.meshgrid(coordinates, coordinates), axis=2).reshape(-1, 2)
        self._kernel = (1 - 4 * (self._offsets**2).sum(axis=1)).clip(0)  # Epanechnikov kernel.
        self._model = self._compute_histogram(image)[1]

    def step(self, image: Array) -> TrackEstimate:
        for _ in range(self.MAX_ITERATIONS):
            bins, histogram = self._compute_histogram(image)
            weights = np.sqrt(self._model[bins] / histogram[bins].clip(1e-9)) * (self._kernel > 0)
            shift = weights @ self._offsets / max(weights.sum(), 1e-9) * self._box[2:]
            self._box = clip_to_image(self._box + np.r_[shift, 0, 0], image)
            if np.abs(shift).max() < 0.1:
                break
        similarity = min(
            float(np.sqrt(histogram * self._model).sum()), 1
        )  # Bhattacharyya coefficient.
        return TrackEstimate(
            self._box,
            similarity,
            TrackState.TRACKED if similarity >= self.MIN_SIMILARITY else TrackState.LOST,
        )

    def _compute_histogram(self, image: Array) -> tuple[Array, Array]:
        bins = compute_color_bins(
            crop_patch(image, self._box, (self.PATCH_SIDE_PIXELS, self.PATCH_SIDE_PIXELS))
        ).ravel()
        return bins, np.bincount(bins, self._kernel, COLOR_BIN_COUNT) / self._kernel.sum()
