"""The STMS tracker of Chen et al. Its two forms differ in their search and in a few settings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mmship.structures.bbox import Array
from mmship.tracking.patches import crop_gray_patches
from mmship.tracking.sot.base import SearchResult, TrackEstimate, TrackState
from mmship.tracking.sot.correlation_search import CorrelationSearch
from mmship.tracking.sot.particle_search import ParticleSearch
from mmship.tracking.sparse.appearance_model import (
    SparseCodingResult,
    SparseModel,
    SparseModelConfig,
    get_initial_template_boxes,
)
from mmship.tracking.sparse.descriptors import PATCH_SIZE_PIXELS

OCCLUSION_COOLDOWN_FRAMES = 5  # Frames without a template update.


class Search(Protocol):
    def propose_candidates(self, image: Array) -> Array:
        """Return this frame's candidates as (N, 4) cxcywh boxes."""

    def evaluate_candidates(self, image: Array, coding: SparseCodingResult) -> SearchResult:
        """Select a candidate and update the search state."""


@dataclass(frozen=True, slots=True)
class STMSSettings:
    search: Callable[[Array, Array, np.random.Generator], Search]
    model: SparseModelConfig
    update_cooldown_frames: int = 0


PAPER_SETTINGS = STMSSettings(ParticleSearch, SparseModelConfig())
FAST_SETTINGS = STMSSettings(
    CorrelationSearch,
    SparseModelConfig(jitter_initial_templates=False, iterations=15, update_angle=30),
    update_cooldown_frames=2,
)


class SparseTracker:
    def __init__(
        self,
        image: Array,
        box: Array,
        rng: np.random.Generator,
        settings: STMSSettings = FAST_SETTINGS,
    ) -> None:
        self._settings = settings
        self._model = SparseModel(
            crop_gray_patches(
                image, get_initial_template_boxes(box, settings.model), PATCH_SIZE_PIXELS
            ),
            settings.model,
        )
        self._search = settings.search(image, box, rng)
        self._cooldown_frames = 0

    def step(self, image: Array) -> TrackEstimate:
        coding = self._model.encode_candidates(
            crop_gray_patches(image, self._search.propose_candidates(image), PATCH_SIZE_PIXELS)
        )
        result = self._search.evaluate_candidates(image, coding)
        if result.state is not TrackState.TRACKED:
            self._cooldown_frames = OCCLUSION_COOLDOWN_FRAMES
        elif self._cooldown_frames:
            self._cooldown_frames -= 1
        elif result.can_update_template and self._model.update(coding, result.index):
            self._cooldown_frames = self._settings.update_cooldown_frames
        return TrackEstimate(
            result.box_cxcywh, 1 - float(coding.errors[result.index]), result.state
        )
