"""Box refinement by foreground segmentation, for ships that turn on open water."""

import math

import cv2
import numpy as np

from mmship.structures.bbox import Array
from mmship.tracking.patches import crop_patch
from mmship.tracking.sot.color_model import ColorModel

PATCH_SIDE_PIXELS = 64
_BORDER_INDICES = np.flatnonzero(
    np.pad(np.zeros((PATCH_SIDE_PIXELS - 6, PATCH_SIDE_PIXELS - 6)), 3, constant_values=1)
)


class BoxRefiner:
    """Shrinks the box over background, and expands it over pixels of the target's colors.

    A wake or another ship is neither, so it moves no edge. In clutter, the box is unchanged.
    """

    GAIN = 0.4
    CONTRAST_RATIO_RANGE = (2.5, 5.0)  # Foreground to background contrast, for reliability 0 and 1.
    FOREGROUND_CONTRAST_FRACTION = 0.2  # Segmentation threshold, relative to the target's contrast.
    MIN_COLOR_LIKELIHOOD = 0.6
    MERGED_AREA_RATIO = 1.25  # A component this much above the baseline area includes another ship.

    def __init__(self, color_model: ColorModel) -> None:
        self._color_model = color_model
        self._baseline_area = 0.0
        self.is_merged = False  # From the last reliable segmentation.

    def refine_box(self, image: Array, box: Array) -> tuple[Array, float]:
        """Return the refined box, and the confidence (0 to 1) that it holds an isolated object."""
        span = box[2:] + math.sqrt(box[2:].prod())
        patch = crop_patch(
            image, np.concatenate([box[:2], span]), (PATCH_SIDE_PIXELS, PATCH_SIDE_PIXELS)
        )
        # Distances from the center to the left, top, right and bottom, in patch pixels.
        edges = np.tile(box[2:] / span * PATCH_SIDE_PIXELS / 2, 2)
        left, top = np.floor(PATCH_SIDE_PIXELS / 2 - edges[:2]).astype(int)
        inside = np.s_[top : PATCH_SIDE_PIXELS - top, left : PATCH_SIDE_PIXELS - left]

        blurred = cv2.GaussianBlur(patch.astype(np.float32), (0, 0), 0.8)
        background_color = _compute_quantile(blurred.reshape(-1, 3)[_BORDER_INDICES], 0.5)
        distance = cv2.transform(
            cv2.absdiff(blurred, np.append(background_color, 0.0)), np.ones((1, 3))
        )
        background_noise = _compute_quantile(distance.take(_BORDER_INDICES), 0.85) + 5
        contrast = _compute_quantile(distance[inside].ravel(), 0.96)
        reliability = float(
            np.interp(contrast / background_noise, self.CONTRAST_RATIO_RANGE, (0, 1))
        )
        foreground_mask = distance > max(
            self.FOREGROUND_CONTRAST_FRACTION * contrast, 1.5 * background_noise
        )
        if not reliability or not (component := _find_component(foreground_mask, inside)):
            return box, 0.0

        outer_edges, area = component[0], component[1] * span.prod() / PATCH_SIDE_PIXELS**2
        baseline_area = self._baseline_area or area
        self._baseline_area = baseline_area * min(max(area / baseline_area, 0.99), 1.01)
        target_edges = np.minimum(edges, outer_edges)
        sizes = [
            (e[:2] + e[2:]).clip(0).prod() for e in (target_edges, np.maximum(edges, outer_edges))
        ]
        isolation = (
            reliability * sizes[0] / sizes[1] if outer_edges.max() < PATCH_SIDE_PIXELS / 2 else 0.0
        )
        if reliability == 1:
            self.is_merged = area > 1.5 * baseline_area
        if area < self.MERGED_AREA_RATIO * baseline_area:
            likelihood = cv2.GaussianBlur(self._color_model.compute_likelihood(patch), (0, 0), 1)
            if ship_component := _find_component(
                foreground_mask & (likelihood > self.MIN_COLOR_LIKELIHOOD), inside
            ):
                target_edges = np.where(
                    ship_component[0] < PATCH_SIDE_PIXELS / 2,
                    np.maximum(target_edges, ship_component[0]),
                    target_edges,
                )

        low, high = (
            (edges + self.GAIN * reliability * (target_edges - edges)).reshape(2, 2)
            * span
            / PATCH_SIDE_PIXELS
        )
        return np.concatenate([box[:2] + (high - low) / 2, high + low]), isolation


def _find_component(mask: Array, inside: tuple[slice, slice]) -> tuple[Array, int] | None:
    """Return the extent and area of the components that overlap `inside`, if large enough."""
    closed = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    count, labels, stats, _ = cv2.connectedComponentsWithStats(closed)
    inner_labels: Array = labels[inside].ravel()
    fractions = np.bincount(inner_labels, minlength=count)[1:] / len(inner_labels)
    if fractions.max(initial=0) < 0.05:
        return None
    components = stats[1:][fractions >= 0.1 * fractions.max()]
    low, high = components[:, :2].min(axis=0), (components[:, :2] + components[:, 2:4]).max(axis=0)
    return np.concatenate([PATCH_SIDE_PIXELS / 2 - low, high - PATCH_SIDE_PIXELS / 2]), int(
        components[:, cv2.CC_STAT_AREA].sum()
    )


def _compute_quantile(values: Array, fraction: float) -> Array:
    """Return the quantile along axis 0. `np.quantile` is several times slower on small arrays."""
    rank = int(fraction * len(values))
    return np.partition(values, rank, axis=0)[rank]
