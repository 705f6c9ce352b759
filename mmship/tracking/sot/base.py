"""The protocol and result types of single-object trackers."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

import numpy as np

from mmship.structures.bbox import Array

MIN_BOX_SIDE_PIXELS = 2.0


class TrackState(StrEnum):
    TRACKED = "tracked"
    OCCLUDED = "occluded"
    LOST = "lost"


@dataclass(frozen=True, slots=True)
class TrackEstimate:
    """The estimate for one frame. `quality` is from 0 to 1, where 1 is a perfect match."""

    box_cxcywh: Array
    quality: float
    state: TrackState


@dataclass(frozen=True, slots=True)
class SearchResult:
    """The candidate that a search selected after sparse coding."""

    index: int  # Of the selected candidate.
    box_cxcywh: Array
    state: TrackState
    can_update_template: bool = True  # False if the candidate may be contaminated.


class SOTAlgorithm(Protocol):
    """Constructed from the first BGR frame, the cxcywh box in it, and a random generator."""

    def step(self, image: Array) -> TrackEstimate: ...


def clip_to_image(boxes: Array, image: Array) -> Array:
    """Clip centers to the image, and sizes to between 2 pixels and twice the image size."""
    height, width = image.shape[:2]
    return np.clip(
        boxes,
        [0, 0, MIN_BOX_SIDE_PIXELS, MIN_BOX_SIDE_PIXELS],
        [width, height, 2 * width, 2 * height],
    )
