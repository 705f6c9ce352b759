"""Copy-paste augmentation that turns close-up ships into small, distant objects."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from numpy.random import randint, uniform

from mmship.datasets.transforms.utils import (
    SampleCache,
    get_ground_truth,
    sample_log_uniform,
    set_ground_truth,
)
from mmship.io.image import resize_antialiased
from mmship.structures.bbox import Array, compute_iof
from mmship.structures.instances import GroundTruth

SPRITE_WIDTH_PIXELS = 128
MIN_SOURCE_WIDTH_PIXELS = 32  # Small boats rarely appear larger.
MARGIN_PIXELS = 4  # Width of the strips beside a box that sample its background.
MIN_PASTE_CONTRAST = 14  # Minimum mean absolute change of the pixels in the pasted box.
FOREGROUND_CONTRAST = 45  # Difference from the background at which alpha reaches 1.


@dataclass(frozen=True, slots=True)
class Sprite:
    pixels: Array  # (H, W, 4) BGRA with premultiplied alpha.
    label: int


@TRANSFORMS.register_module()
class PasteDistantShips(BaseTransform):
    """Segment large ships in earlier samples, downscale them and paste them into this image.

    They are pasted at or just below the bottom edge of a ground truth box, which is on water.

    Args:
        prob: The probability of pasting into an image.
        most: The maximum number of pasted ships per image.
        widths: The range of their widths, as fractions of the image width.
    """

    def __init__(
        self, prob: float = 0.5, most: int = 8, widths: tuple[float, float] = (0.012, 0.12)
    ) -> None:
        self.prob = prob
        self.max_count = most
        self.widths = widths
        self.sprites: SampleCache[Sprite] = SampleCache(256)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image, gt = results["img"], get_ground_truth(results)
        if not len(gt.boxes):
            return results
        index = randint(len(gt.boxes))
        if (
            not gt.difficult[index]
            and (sprite_pixels := extract_sprite(image, gt.boxes[index])) is not None
        ):
            self.sprites.add(Sprite(sprite_pixels, gt.labels[index]))
        if not self.sprites or uniform() >= self.prob:
            return results

        boxes, labels = gt.boxes, []
        for _ in range(randint(self.max_count) + 1):
            sprite = self.sprites.sample()
            box = self._sample_paste_box(
                sprite, gt.boxes[randint(len(gt.boxes))], image.shape[1::-1]
            )
            is_inside = (box[:2] >= 0).all() and (box[2:] <= image.shape[1::-1]).all()
            pixels = sprite.pixels[:, :: 1 - 2 * randint(2)]
            if is_inside and not _is_occluding(box, boxes) and _paste_sprite(image, pixels, box):
                boxes = np.vstack([boxes, box])
                labels.append(sprite.label)
        pasted_gt = GroundTruth(
            boxes[len(gt.boxes) :], np.array(labels, np.int64), np.zeros(len(labels), bool)
        )
        return set_ground_truth(results, gt, pasted_gt)

    def _sample_paste_box(
        self, sprite: Sprite, reference_box: Array, image_size: tuple[int, ...]
    ) -> Array:
        width = max(sample_log_uniform(*self.widths) * image_size[0], 8)
        height = max(
            width * sprite.pixels.shape[0] / SPRITE_WIDTH_PIXELS * sample_log_uniform(0.8, 1.5), 4
        )
        x = (reference_box[0] + reference_box[2]) / 2 + uniform(-0.4, 0.4) * image_size[0]
        waterline = reference_box[3] + uniform() ** 2 * 0.2 * image_size[1]
        return np.array([x - width / 2, waterline - height, x + width / 2, waterline]).round()


def _is_occluding(box: Array, other_boxes: Array) -> bool:
    """Return whether the IoF between `box` and any other box exceeds 0.3, in either direction."""
    return bool(
        (np.maximum(compute_iof(box, other_boxes), compute_iof(other_boxes, box)) > 0.3).any()
    )


def extract_sprite(image: Array, box: Array) -> Array | None:
    """Segment `box` as a BGRA sprite; return None if it is small or its background not uniform."""
    x1, y1, x2, y2 = box.round().astype(int).tolist()
    if (
        x2 - x1 < MIN_SOURCE_WIDTH_PIXELS
        or y2 - y1 < 16
        or x1 < MARGIN_PIXELS
        or x2 > image.shape[1] - MARGIN_PIXELS
    ):
        return None
    height = max(round(SPRITE_WIDTH_PIXELS * (y2 - y1) / (x2 - x1)), 4)
    foreground, left, right = (
        cv2.resize(image[y1:y2, start:stop], (width, height), interpolation=cv2.INTER_AREA).astype(
            "f"
        )
        for start, stop, width in (
            (x1, x2, SPRITE_WIDTH_PIXELS),
            (x1 - MARGIN_PIXELS, x1, 1),
            (x2, x2 + MARGIN_PIXELS, 1),
        )
    )
    if np.abs(left - right).mean() > FOREGROUND_CONTRAST / 2:
        return None
    background = left + (right - left) * np.linspace(0, 1, SPRITE_WIDTH_PIXELS, dtype="f")[:, None]
    alpha = (np.abs(foreground - background).max(axis=2) * (2 / FOREGROUND_CONTRAST) - 1).clip(0, 1)
    alpha = cv2.morphologyEx(alpha, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))[..., None]
    if not 0.25 < alpha.mean() < 0.8:
        return None
    return np.dstack([foreground * alpha, 255 * alpha]).astype(np.uint8)


def _paste_sprite(image: Array, sprite: Array, box: Array) -> bool:
    """Alpha-blend `sprite` into `image` at `box`; skip it and return False at low contrast."""
    x1, y1, x2, y2 = box.astype(int).tolist()
    opacity = uniform(0.8, 1)  # Simulates haze.
    sprite = resize_antialiased(np.ascontiguousarray(sprite), (x2 - x1, y2 - y1)) * opacity
    region = image[y1:y2, x1:x2]
    brightness = np.clip(region.mean() / 128, 0.3, 1.2) * sample_log_uniform(0.6, 1.6)
    blended = (region * (1 - sprite[..., 3:] / 255) + sprite[..., :3] * brightness).clip(0, 255)
    if np.abs(blended - region).mean() < MIN_PASTE_CONTRAST:
        return False
    region[:] = blended
    return True
