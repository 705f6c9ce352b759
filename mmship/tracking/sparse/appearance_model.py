"""The template dictionary, sparse coding of candidates, and the occlusion test."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from mmship.structures.bbox import Array
from mmship.tracking.sparse.descriptors import DESCRIPTORS, PATCH_SIDE_PIXELS, compute_descriptors
from mmship.tracking.sparse.solver import compute_lipschitz_constant, solve_joint_sparse_codes

OCCLUSION_COEFFICIENT_THRESHOLD = 0.03
OCCLUSION_AREA_FRACTION = 0.25
# Offsets of (left, top, right, bottom) in pixels: the initial box, then nine jittered copies.
_JITTER_OFFSETS = np.vstack([np.zeros(4), np.eye(4), -np.eye(4), [1, 1, 0, 0]])


@dataclass(frozen=True, slots=True)
class SparseModelConfig:
    descriptors: tuple[str, ...] = tuple(DESCRIPTORS)
    templates: int = 10
    jitter_initial_templates: bool = True  # Fill the dictionary with jittered copies.
    l1: float = 0.01
    l2: float = 0.01
    iterations: int = 100
    update_angle: float = 40.0  # Degrees to the dominant template that trigger an update.


@dataclass(frozen=True, slots=True)
class SparseCodingResult:
    vectors: Array  # (views, N, length)
    weights: Array  # (views, N, templates)
    errors: Array  # (N,): the squared residual, from 0 to 1
    trivial_coefficients: Array  # (N, 16, 16): identity coefficients of the LoG descriptor

    def is_occluded(self, index: int) -> bool:
        """Test for a large connected component of significant trivial coefficients."""
        outlier_mask = (
            np.abs(self.trivial_coefficients[index]) > OCCLUSION_COEFFICIENT_THRESHOLD
        ).astype(np.uint8)
        component_areas = cv2.connectedComponentsWithStats(outlier_mask)[2][1:, cv2.CC_STAT_AREA]
        return bool(component_areas.max(initial=0) >= OCCLUSION_AREA_FRACTION * outlier_mask.size)


def get_initial_template_boxes(box: Array, config: SparseModelConfig) -> Array:
    """Return the cxcywh boxes of the initial templates."""
    offsets = _JITTER_OFFSETS[: config.templates if config.jitter_initial_templates else 1]
    low, high = offsets[:, :2], offsets[:, 2:]
    return box + np.hstack([(low + high) / 2, high - low])


class SparseModel:
    """A multi-view sparse model. Templates and candidates are (N, 32, 32) grayscale patches."""

    def __init__(self, patches: Array, config: SparseModelConfig) -> None:
        self.config = config
        self._set_templates(compute_descriptors(patches, config.descriptors))

    def encode_candidates(self, patches: Array) -> SparseCodingResult:
        """Encode all candidates jointly as sparse combinations of the templates."""
        config = self.config
        vectors = compute_descriptors(patches, config.descriptors)
        p, q = solve_joint_sparse_codes(
            self.templates,
            vectors,
            l1=config.l1,
            l2=config.l2,
            iterations=config.iterations,
            sigma=self._sigma,
        )
        weights, identity = np.split(p + q, [self.templates.shape[1]], axis=2)
        # Exclude the identity coefficients, with which every residual would be near zero.
        residuals = weights @ self.templates - vectors
        # An all-zero descriptor or an inverted patch would otherwise be a perfect match.
        errors = np.where(vectors.any(axis=2), np.vecdot(residuals, residuals), 1).mean(axis=0)
        errors = np.where(weights.sum(axis=(0, 2)) < 0, 1, errors.clip(max=1))
        side = PATCH_SIDE_PIXELS // 2
        trivial_coefficients = identity[np.equal(config.descriptors, "log"), :, : side**2].sum(
            axis=0
        )
        return SparseCodingResult(
            vectors, weights, errors, trivial_coefficients.reshape(-1, side, side)
        )

    def update(self, coding: SparseCodingResult, index: int) -> bool:
        """Add candidate `index` if it is novel, and evict the least used template but the first."""
        vectors = coding.vectors[:, index]
        usage = np.abs(coding.weights[:, index]).sum(axis=0)
        cosines = np.vecdot(vectors, self.templates[:, usage.argmax()]).clip(-1, 1)
        if np.arccos(cosines).mean() <= math.radians(self.config.update_angle):
            return False
        retained = self.templates
        if len(usage) == self.config.templates:
            retained = np.delete(retained, 1 + usage[1:].argmin(), axis=1)
        self._set_templates(np.concatenate([retained, vectors[:, None]], axis=1))
        return True

    def _set_templates(self, templates: Array) -> None:
        self.templates = np.ascontiguousarray(templates)
        self._sigma = compute_lipschitz_constant(templates)
