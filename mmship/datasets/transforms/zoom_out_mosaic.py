"""A mosaic that also shrinks close-ups to the size of distant ships."""

from collections.abc import Sequence, Sized
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform, Compose
from mmdet.registry import TRANSFORMS
from numpy.random import randint, uniform

from mmship.datasets.transforms.utils import (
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

SMALL_SHIP_WIDTH_PIXELS = 60
CROP_AT_SHIP_PROBABILITY = 0.8
MIN_VISIBLE_FRACTION = 0.25
MIN_REFLECTED_MARGIN_FRACTION = 0.1


@TRANSFORMS.register_module()
class ZoomOutMosaic(BaseTransform):
    """Tile the output with randomly scaled crops. It is a step of `MultiImageMixDataset`.

    The scale depends on the ships' size. An image that becomes smaller than its tile is extended
    with its own sky and water, so that its ships lie in a wide view and not in a small frame.

    Args:
        scale: The output's (width, height).
        grids: (rows, columns, relative frequency) of each layout. Tile counts must be distinct.
        native_zoom: The scale range for images with small ships.
        zoom_out_prob: The fraction of close-ups that are scaled to a log-uniform ship width.
        min_ship_width: The lower bound of that width, in pixels.
        stretch: The largest change of aspect ratio.
        tile_pipeline: Photometric transforms, applied to each tile separately.
    """

    def __init__(
        self,
        scale: Size,
        grids: Sequence[tuple[int, int, float]] = ((1, 1, 1), (2, 2, 2), (3, 3, 1)),
        native_zoom: tuple[float, float] = (0.8, 1.8),
        zoom_out_prob: float = 0.4,
        min_ship_width: float = 20,
        stretch: float = 1.3,
        tile_pipeline: Sequence[dict[str, Any]] = (),
    ) -> None:
        self.scale = tuple(scale)
        self.grids = {rows * columns: (rows, columns) for rows, columns, _ in grids}
        if len(self.grids) < len(grids):
            raise ValueError(f"grids must have distinct tile counts, got {grids}")
        frequencies = np.array([frequency for *_, frequency in grids])
        self.grid_probs = frequencies / frequencies.sum()
        self.native_zoom = native_zoom
        self.zoom_out_prob = zoom_out_prob
        self.min_ship_width = min_ship_width
        self.stretch = stretch
        self.tile_pipeline = Compose([TRANSFORMS.build(step) for step in tile_pipeline])

    def get_indexes(self, dataset: Sized) -> list[int]:
        """Choose a grid, and return the indices of the images for all tiles but the first."""
        tile_count = np.random.choice(list(self.grids), p=self.grid_probs)
        return randint(len(dataset), size=tile_count - 1).tolist()

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        sources = [results, *results["mix_results"]]
        row_count, column_count = self.grids[len(sources)]
        width, height = self.scale
        regions = [
            (x1, y1, x2, y2)
            for y1, y2 in sample_intervals(height, row_count)
            for x1, x2 in sample_intervals(width, column_count)
        ]
        canvas, ground_truths = np.empty((height, width, 3), np.uint8), []
        for source, (x1, y1, x2, y2) in zip(sources, regions, strict=True):
            tile, gt = self._render_tile(
                source["img"], get_ground_truth(source), (x2 - x1, y2 - y1)
            )
            canvas[y1:y2, x1:x2] = self.tile_pipeline({"img": tile})["img"]
            ground_truths.append(_shift_boxes(gt, x1, y1))
        results.update(img=canvas, img_shape=(height, width))
        return set_ground_truth(results, *ground_truths)

    def _render_tile(
        self, image: Array, gt: GroundTruth, tile_size: Size
    ) -> tuple[Array, GroundTruth]:
        image_size = np.array(image.shape[1::-1])
        aspect = sample_log_uniform(1 / self.stretch, self.stretch) ** np.array([0.5, -0.5])
        zoom = self._sample_zoom(image_size, gt, tile_size) * aspect
        crop_size = np.minimum(np.ceil(tile_size / zoom), image_size).astype(int)
        x, y = offset = _sample_crop_offset(image_size, crop_size, gt.boxes)
        gt = _shift_boxes(
            clip_ground_truth(gt, offset, offset + crop_size, MIN_VISIBLE_FRACTION), -x, -y
        )
        scaled_size = np.minimum(np.ceil(crop_size * zoom), tile_size).astype(int)
        crop = image[y : y + crop_size[1], x : x + crop_size[0]]
        tile = resize_antialiased(crop, tuple(scaled_size.tolist()))
        gt = replace(gt, boxes=gt.boxes * np.tile(scaled_size / crop_size, 2))
        tile, gt = _extend_width(*_extend_height(tile, gt, tile_size[1]), tile_size[0])
        return (cv2.flip(tile, 1), _flip_boxes(gt, tile_size[0])) if randint(2) else (tile, gt)

    def _sample_zoom(self, image_size: Array, gt: GroundTruth, tile_size: Size) -> float:
        # Inference shrinks an image to the area of `scale`, and enlarges none.
        test_zoom = min(1, np.sqrt(np.prod(self.scale) / image_size.prod()))
        if not len(gt.boxes):
            return test_zoom * sample_log_uniform(0.5, 1.5)
        ship_size = np.median(get_box_sizes(gt.boxes), axis=0)
        fit_zoom = (tile_size / ship_size).min()  # The median ship just fills the tile.
        if ship_size[0] * test_zoom < SMALL_SHIP_WIDTH_PIXELS:
            return sample_log_uniform(*self.native_zoom) * min(test_zoom, 0.7 * fit_zoom)
        if uniform() >= self.zoom_out_prob:
            return sample_log_uniform(0.6, 1.4) * min(test_zoom, 0.85 * fit_zoom)
        # The second bound limits the number of reflections across the tile to five.
        min_zoom = max(self.min_ship_width / ship_size[0], tile_size[0] / (5 * image_size[0]))
        return sample_log_uniform(min(min_zoom, fit_zoom), min(fit_zoom, 1.8 * test_zoom))


def _shift_boxes(gt: GroundTruth, x: float, y: float) -> GroundTruth:
    return replace(gt, boxes=gt.boxes + np.array([x, y, x, y]))


def _flip_boxes(gt: GroundTruth, width: int) -> GroundTruth:
    return replace(gt, boxes=gt.boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0])


def _sample_crop_offset(image_size: Array, crop_size: Array, boxes: Array) -> Array:
    max_offset = image_size - crop_size
    if len(boxes) and uniform() < CROP_AT_SHIP_PROBABILITY:
        box = boxes[randint(len(boxes))]
        offset = box[:2] - uniform(-0.1, 1.1, 2) * (crop_size - get_box_sizes(box))
        return offset.clip(0, max_offset).astype(int)
    return randint(max_offset + 1)


def _get_margins(image: Array, boxes: Array) -> list[int]:
    """Return the widths of the left, top, right and bottom strips that contain no box."""
    size = np.array(image.shape[1::-1])
    if not len(boxes):
        return np.tile(size // 2, 2).tolist()
    margins = np.concatenate([boxes[:, :2].min(axis=0), size - boxes[:, 2:].max(axis=0)])
    return margins.astype(int).tolist()


def _extend_height(image: Array, gt: GroundTruth, height: int) -> tuple[Array, GroundTruth]:
    """Stretch the margin above the ships (sky), and reflect the one below them (water)."""
    if not (padding := height - len(image)):
        return image, gt
    _, top_margin, _, bottom_margin = _get_margins(image, gt.boxes)
    top = randint(padding + 1)
    extended = np.full((height, *image.shape[1:]), PAD_VALUE, np.uint8)
    extended[top : top + len(image)] = image
    if top_margin >= 2:
        sky = cv2.resize(image[:top_margin], (image.shape[1], top + top_margin))
        extended[: len(sky)] = sky
    if bottom_margin >= 3:
        water = _pad_by_reflection(image[-bottom_margin:], bottom=padding - top)
        extended[-len(water) :] = water
    return extended, _shift_boxes(gt, 0, top)


def _extend_width(image: Array, gt: GroundTruth, width: int) -> tuple[Array, GroundTruth]:
    """Reflect the margins beside the ships or, if they are narrow, the image with its ships."""
    image_width = image.shape[1]
    if not (padding := width - image_width):
        return image, gt
    left_margin, _, right_margin, _ = _get_margins(image, gt.boxes)
    margin_fraction = min(left_margin, right_margin) / image_width
    left = randint(padding + 1)
    if margin_fraction >= MIN_REFLECTED_MARGIN_FRACTION:
        strips = [
            _pad_by_reflection(image[:, :left_margin], left=left),
            image[:, left_margin:-right_margin],
            _pad_by_reflection(image[:, -right_margin:], right=padding - left),
        ]
        return np.hstack(strips), _shift_boxes(gt, left, 0)
    if margin_fraction < 0.02:  # A ship at the border would merge with its reflection.
        padded = np.pad(image, ((0, 0), (left, padding - left), (0, 0)), constant_values=PAD_VALUE)
        return padded, _shift_boxes(gt, left, 0)
    copies = [
        _shift_boxes(_flip_boxes(gt, image_width) if index % 2 else gt, x, 0).boxes
        for index, x in enumerate(range(0, width, image_width))
    ]
    gt = replace(gt[np.tile(np.arange(len(gt.boxes)), len(copies))], boxes=np.vstack(copies))
    gt = clip_ground_truth(gt, (0, 0), (width, len(image)), MIN_VISIBLE_FRACTION)
    return _pad_by_reflection(image, right=padding), gt


def _pad_by_reflection(image: Array, left: int = 0, right: int = 0, bottom: int = 0) -> Array:
    return cv2.copyMakeBorder(image, 0, bottom, left, right, cv2.BORDER_REFLECT)
