"""The paper's search: a particle filter over position and size."""

import numpy as np

from mmship.structures.bbox import Array
from mmship.tracking.sot.base import SearchResult, TrackState, clip_to_image
from mmship.tracking.sparse.appearance_model import SparseCodingResult


class ParticleSearch:
    POSITION_STD_PIXELS = 4.0
    RELATIVE_SIZE_STD = 0.005
    LIKELIHOOD_SCALE = 50
    MAX_RECONSTRUCTION_ERROR = 0.6
    LOST_AFTER_FRAMES = 10  # Consecutive frames above that error.

    def __init__(
        self, image: Array, box: Array, rng: np.random.Generator, count: int = 400
    ) -> None:
        self._particles, self._rng = np.tile(box, (count, 1)), rng
        self._missed_frame_count = 0

    def propose_candidates(self, image: Array) -> Array:
        noise = self._rng.normal(size=self._particles.shape)
        noise[:, :2] *= self.POSITION_STD_PIXELS
        noise[:, 2:] *= self.RELATIVE_SIZE_STD * self._particles[:, 2:]
        self._particles = clip_to_image(self._particles + noise, image)
        return self._particles

    def evaluate_candidates(self, image: Array, coding: SparseCodingResult) -> SearchResult:
        errors = coding.errors.astype(float)
        index = int(errors.argmin())
        best = self._particles[index]
        weights = np.exp(-self.LIKELIHOOD_SCALE * (errors - errors[index]))
        self._particles = self._rng.choice(self._particles, len(errors), p=weights / weights.sum())

        self._missed_frame_count = (
            self._missed_frame_count + 1 if errors[index] > self.MAX_RECONSTRUCTION_ERROR else 0
        )
        if self._missed_frame_count >= self.LOST_AFTER_FRAMES:
            return SearchResult(index, best, TrackState.LOST)
        is_occluded = self._missed_frame_count or coding.is_occluded(index)
        return SearchResult(index, best, TrackState.OCCLUDED if is_occluded else TrackState.TRACKED)
