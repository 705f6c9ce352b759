"""The motion model of the single-object tracker."""

import math

import numpy as np

from mmship.structures.bbox import Array


class ConstantVelocityModel:
    """Constant velocity, with a tolerance estimated from the prediction error."""

    LEARNING_RATE = 0.1
    VELOCITY_DECAY = 0.995  # Per missed frame.

    def __init__(self, box: Array) -> None:
        self._velocity = np.zeros(4)
        self._position_error = 0.05 * _compute_mean_side(box)
        self._update_count = 0

    def predict(self, box: Array, step_fraction: float = 1.0) -> Array:
        return box + step_fraction * self._velocity

    def compute_motion_cost(self, box: Array, candidates: Array, missed_frame_count: int) -> Array:
        """Return a cost from 0 to 1 for each candidate's distance to the prediction."""
        tolerance = 4 * self._position_error + 0.1 * _compute_mean_side(box) * (
            1 + missed_frame_count / 5
        )
        return 1 - np.exp(-((self._compute_distance(box, candidates) / tolerance) ** 2) / 2)

    def update(self, previous_box: Array, current_box: Array, *, is_confident: bool) -> None:
        self._update_count += 1
        self._position_error += self.LEARNING_RATE * (
            float(self._compute_distance(previous_box, current_box)) - self._position_error
        )
        if is_confident:
            change = (current_box - previous_box - self._velocity)[:2]
            self._velocity[:2] += max(self.LEARNING_RATE, 1 / self._update_count) * change

    def coast(self) -> None:
        self._velocity *= self.VELOCITY_DECAY

    def _compute_distance(self, box: Array, candidates: Array) -> Array:
        return np.hypot(*(candidates - self.predict(box))[..., :2].T)


def _compute_mean_side(box: Array) -> float:
    return math.sqrt(box[2] * box[3])
