"""Darknet's augmentation."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from numpy.random import uniform

from mmship.datasets.transforms.utils import clip_ground_truth, get_ground_truth, set_ground_truth

BORDER_COLOR = (127, 127, 127)


@TRANSFORMS.register_module()
class DarknetJitter(BaseTransform):
    """Shift each image edge by a random offset, and resize the enclosed region to `scale`.

    Args:
        scale: The output (width, height).
        jitter: The maximum offset of an edge, as a fraction of the image side.
        zoom: The range of an additional scale factor about the center. Darknet has none.
        min_visible: A box with a lower visible fraction is ignored; at 0 it is dropped.
    """

    def __init__(
        self,
        scale: tuple[int, int],
        jitter: float = 0.3,
        zoom: tuple[float, float] = (1.0, 1.0),
        min_visible: float = 0.2,
    ) -> None:
        if not 0 <= jitter < 0.5:
            raise ValueError(f"jitter must be in [0, 0.5), got {jitter}")
        self.scale = tuple(scale)
        self.jitter = jitter
        self.zoom = zoom
        self.min_visible = min_visible

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        size = np.array(results["img"].shape[1::-1])
        low, high = (uniform(-self.jitter, self.jitter, (2, 2)) + np.array([[0], [1]])) * size
        scale_factor = self.scale / (high - low) * np.exp(uniform(*np.log(self.zoom)))
        shift = np.divide(self.scale, 2) - scale_factor * (low + high) / 2

        # Box coordinates refer to pixel corners, and OpenCV's to pixel centers.
        matrix = np.column_stack([np.diag(scale_factor), shift + (scale_factor - 1) / 2])
        results["img"] = cv2.warpAffine(
            results["img"], matrix, self.scale, borderValue=BORDER_COLOR
        )
        results["img_shape"] = self.scale[::-1]

        gt = get_ground_truth(results)
        transformed_gt = replace(gt, boxes=gt.boxes * np.tile(scale_factor, 2) + np.tile(shift, 2))
        return set_ground_truth(
            results, clip_ground_truth(transformed_gt, (0, 0), self.scale, self.min_visible)
        )


@TRANSFORMS.register_module()
class DarknetColor(BaseTransform):
    """Randomly shift the hue, and multiply or divide saturation and exposure.

    Args:
        hue: The maximum shift, as a fraction of 360 degrees.
        saturation: The maximum saturation factor.
        exposure: The maximum exposure factor.
    """

    def __init__(self, hue: float = 0.1, saturation: float = 1.5, exposure: float = 1.5) -> None:
        self.hue = hue
        self.factors = (saturation, exposure)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        levels = np.arange(256)
        hues = (levels + round(uniform(-self.hue, self.hue) * 180)) % 180  # OpenCV's hue range.
        factors = uniform(1, self.factors) ** np.where(uniform(size=2) < 0.5, 1, -1)
        lookup_table = np.dstack([hues, *(factors[:, None] * levels).round().clip(0, 255)])
        hsv = cv2.LUT(
            cv2.cvtColor(results["img"], cv2.COLOR_BGR2HSV), lookup_table.astype(np.uint8)
        )
        results["img"] = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)
        return results
