"""The public single-object tracker. Its boxes are (x, y, width, height)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mmship.structures.bbox import Array
from mmship.tracking.patches import ensure_bgr
from mmship.tracking.sot.base import MIN_BOX_SIDE_PIXELS, SOTAlgorithm, TrackState
from mmship.tracking.sot.baselines import KalmanTracker, MeanShiftTracker
from mmship.tracking.sot.stms import PAPER_SETTINGS, SparseTracker
from mmship.utils.constants import DEFAULT_TRACKER
from mmship.utils.errors import InputError
from mmship.utils.validation import check_seed

type TrackerFactory = Callable[[Array, Array, np.random.Generator], SOTAlgorithm]

TRACKER_FACTORIES: dict[str, TrackerFactory] = {
    "stms": SparseTracker,
    "stms-paper": partial(SparseTracker, settings=PAPER_SETTINGS),
    "kalman": KalmanTracker,
    "meanshift": MeanShiftTracker,
}


@dataclass(frozen=True, slots=True)
class SOTResult:
    """The result for one frame. While the ship is occluded or lost, `box` is a prediction."""

    box: tuple[float, ...]  # x, y, width, height
    quality: float  # From 0 to 1, which is a perfect match.
    state: TrackState


class Follower:
    """Tracks one ship: call `init` with the first frame, then `track` with each later one.

    Frames are 8-bit BGR or grayscale arrays. The same seed gives the same boxes.
    """

    def __init__(self, tracker: str | TrackerFactory = DEFAULT_TRACKER, seed: int = 0) -> None:
        if isinstance(tracker, str) and tracker not in TRACKER_FACTORIES:
            raise InputError(f"tracker {tracker!r}: expected one of {', '.join(TRACKER_FACTORIES)}")
        check_seed(seed)
        self._factory = TRACKER_FACTORIES[tracker] if isinstance(tracker, str) else tracker
        self._seed = seed
        self._tracker: SOTAlgorithm | None = None

    def init(self, image: Array, box: Sequence[float] | Array) -> SOTResult:
        """Initialize on `box`, which may extend beyond the frame."""
        image = ensure_bgr(image)
        initial_box = np.array(box, float)
        name = f"box {','.join(f'{value:g}' for value in initial_box.ravel())}"
        if initial_box.shape != (4,) or not np.isfinite(initial_box).all():
            raise InputError(f"{name}: expected four numbers: x, y, width, height")
        if initial_box[2:].min() <= 0:
            raise InputError(f"{name}: is empty; its width and height must be above 0")
        size = image.shape[1::-1]
        low, high = initial_box[:2].clip(0, size), (initial_box[:2] + initial_box[2:]).clip(0, size)
        if (high <= low).any():
            raise InputError(f"{name}: lies outside the {size[0]}x{size[1]} frame")

        # Track the visible part, and keep the full box's offset and scale relative to it.
        visible_box = np.concatenate([(low + high) / 2, (high - low).clip(MIN_BOX_SIDE_PIXELS)])
        self._corner_offset, self._size_ratio = (
            (initial_box[:2] - visible_box[:2]) / visible_box[2:],
            initial_box[2:] / visible_box[2:],
        )
        self._shape = image.shape
        self._tracker = self._factory(image, visible_box, np.random.default_rng(self._seed))
        return SOTResult(tuple(initial_box.tolist()), 1.0, TrackState.TRACKED)

    def track(self, image: Array) -> SOTResult:
        if self._tracker is None:
            raise InputError("call init with the first frame and box before track")
        image = ensure_bgr(image)
        if image.shape != self._shape:
            raise InputError(f"frame shape {image.shape} differs from the initial {self._shape}")
        estimate = self._tracker.step(image)
        center, size = estimate.box_cxcywh[:2], estimate.box_cxcywh[2:]
        box = np.concatenate([center + self._corner_offset * size, self._size_ratio * size])
        return SOTResult(tuple(box.tolist()), estimate.quality, estimate.state)
