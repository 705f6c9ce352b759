"""Random zoom, shift, flip and mosaic as one transform."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from numpy.random import randint, uniform

from mmship.datasets.transforms.utils import (
    SampleCache,
    clip_ground_truth,
    get_ground_truth,
    sample_intervals,
    sample_log_uniform,
    set_ground_truth,
)
from mmship.inference.preprocess import PAD_VALUE
from mmship.io.image import resize_antialiased
from mmship.structures.bbox import Array, Size, get_box_sizes
from mmship.structures.instances import GroundTruth

MAX_BOX_TILE_RATIO = 1.4  # Box size relative to its tile, at the maximum zoom.
CROP_AT_SHIP_PROBABILITY = 0.75  # Most other crops contain only sky or water.


@dataclass(frozen=True, slots=True)
class Sample:
    image: Array
    gt: GroundTruth


@TRANSFORMS.register_module()
class ZoomMosaic(BaseTransform):
    """Randomly zoom, shift and flip the image, alone or in a mosaic with cached earlier samples.

    Each sample decodes one image, and only the visible crop is resized.

    Args:
        scale: The output (width, height).
        zoom: The range of the scale factor. At 1, the image just fits the output.
        stretch: The maximum change of aspect ratio.
        shift: The maximum additional offset, as a fraction of the tile size.
        flip: The probability of a horizontal flip.
        mosaic: The probability of a mosaic.
        mosaic_zoom: The range of the scale factor in a mosaic.
        min_visible: A box with a lower visible fraction is ignored.
        max_rows: The maximum number of rows and columns of a mosaic; the minimum is 2. More tiles
            give more tiny objects per sample at the same cost.
        max_gain: The maximum upscaling factor. The zoom range is lowered to respect it.
    """

    def __init__(
        self,
        scale: Size,
        zoom: tuple[float, float] = (0.6, 1.5),
        stretch: float = 1.2,
        shift: float = 0.1,
        flip: float = 0.5,
        mosaic: float = 0.5,
        mosaic_zoom: tuple[float, float] = (0.4, 1.2),
        min_visible: float = 0.25,
        max_rows: int = 2,
        max_gain: float = np.inf,
    ) -> None:
        self.scale = tuple(scale)
        self.zoom = zoom
        self.stretch = stretch
        self.shift = shift
        self.flip = flip
        self.mosaic = mosaic
        self.mosaic_zoom = mosaic_zoom
        self.min_visible = min_visible
        self.max_rows = max_rows
        self.max_gain = max_gain
        self.cache: SampleCache[Sample] = SampleCache(24)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        sample = Sample(results["img"], get_ground_truth(results))
        width, height = self.scale
        canvas = np.full((height, width, 3), PAD_VALUE, np.uint8)
        if self.cache and uniform() < self.mosaic:
            row_count = randint(2, self.max_rows + 1)
            x_intervals, y_intervals = (
                sample_intervals(width, row_count),
                sample_intervals(height, row_count),
            )
            regions = [(x1, y1, x2, y2) for y1, y2 in y_intervals for x1, x2 in x_intervals]
            samples = [self.cache.sample() for _ in regions[1:]]
            samples.insert(randint(len(regions)), sample)
            pairs = zip(samples, regions, strict=True)
            ground_truths = [self._render_tile(canvas, *pair, self.mosaic_zoom) for pair in pairs]
        else:
            ground_truths = [self._render_tile(canvas, sample, (0, 0, width, height), self.zoom)]
        if self.mosaic:
            self.cache.add(sample)
        results.update(img=canvas, img_shape=(height, width))
        return set_ground_truth(results, *ground_truths)

    def _render_tile(
        self, canvas: Array, sample: Sample, region: Sequence[int], zoom: tuple[float, float]
    ) -> GroundTruth:
        origin, tile_size = np.array(region[:2]), np.subtract(region[2:], region[:2])
        image_size = np.array(sample.image.shape[1::-1])
        aspect = sample_log_uniform(1 / self.stretch, self.stretch) ** np.array([0.5, -0.5])
        base_scale = min(*self.scale / image_size, self.max_gain / zoom[1])
        if len(sample.gt.boxes):  # A high zoom would crop most of a large box.
            box_ratio = (get_box_sizes(sample.gt.boxes) / tile_size).max(axis=1).mean()
            base_scale = min(base_scale, MAX_BOX_TILE_RATIO / (box_ratio * zoom[1]))
        scale_factor = base_scale * sample_log_uniform(*zoom) * aspect
        free_size = tile_size - image_size * scale_factor
        offset = uniform(size=2) * free_size
        if len(sample.gt.boxes) and uniform() < CROP_AT_SHIP_PROBABILITY:
            box = sample.gt.boxes[randint(len(sample.gt.boxes))] * np.tile(scale_factor, 2)
            box_offset = uniform(size=2) * (tile_size - get_box_sizes(box)) - box[:2]
            offset = np.where(free_size < 0, box_offset.clip(free_size, 0), offset)
        offset += uniform(-1, 1, 2) * self.shift * tile_size

        # Integer source and destination bounds keep the boxes aligned with the pixels.
        low = np.ceil(-offset / scale_factor).clip(0, image_size - 1).astype(int)
        high = np.floor((tile_size - offset) / scale_factor).clip(low + 1, image_size).astype(int)
        start = origin + (offset + low * scale_factor).round().clip(0, tile_size - 1).astype(int)
        end = (
            (origin + offset + high * scale_factor)
            .round()
            .clip(start + 1, origin + tile_size)
            .astype(int)
        )
        crop = sample.image[low[1] : high[1], low[0] : high[0]]
        crop = resize_antialiased(crop, tuple((end - start).tolist()))

        scale_factor = (end - start) / (high - low)
        boxes = sample.gt.boxes * np.tile(scale_factor, 2) + np.tile(start - low * scale_factor, 2)
        if uniform() < self.flip:
            crop = cv2.flip(crop, 1)
            boxes[:, ::2] = start[0] + end[0] - boxes[:, [2, 0]]
        canvas[start[1] : end[1], start[0] : end[0]] = crop
        transformed_gt = GroundTruth(boxes, sample.gt.labels, sample.gt.difficult)
        return clip_ground_truth(transformed_gt, start, end, self.min_visible)
