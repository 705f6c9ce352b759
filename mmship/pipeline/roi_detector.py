"""Detection within the bounding box of a region-of-interest mask."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from mmship.analytics.roi_mask import RoiMask
from mmship.inference.preprocess import Preprocessor
from mmship.io.image import resize_antialiased
from mmship.structures.bbox import Array
from mmship.structures.instances import Detections
from mmship.utils.constants import MAX_STRIDE_PIXELS

# In network input pixels. A ship whose center is in the mask extends beyond the mask.
CROP_MARGIN_PIXELS = 48
TRUNCATION_MARGIN_PIXELS = 16
MAX_CROP_AREA_RATIO = 0.85

type DetectFunction = Callable[[Array], Detections]


def crop_detector_to_mask(
    detect: DetectFunction, preprocessor: Preprocessor | None, roi_mask: RoiMask
) -> DetectFunction:
    """Return a function that runs `detect` on the mask's part of a frame, at the same scale.

    It falls back to the whole frame if the crop truncates a ship in the mask. `detect` itself is
    returned if the model would rescale the crop, or if cropping would save little.
    """
    if not preprocessor:
        return detect
    height, width = roi_mask.include_mask.shape
    scaled_size, padded_size = preprocessor.compute_sizes((width, height))
    scale_factors = np.tile(np.divide(scaled_size, (width, height)), 2)
    x, y, mask_width, mask_height = cv2.boundingRect(roi_mask.include_mask.astype(np.uint8))
    bounds = np.array([x, y, x + mask_width, y + mask_height]) * scale_factors
    # Aligned to the stride, so that each ship keeps its position on the feature grid.
    start = np.floor((bounds[:2] - CROP_MARGIN_PIXELS) / MAX_STRIDE_PIXELS)
    end = np.ceil((bounds[2:] + CROP_MARGIN_PIXELS) / MAX_STRIDE_PIXELS)
    crop = (np.hstack([start, end]) * MAX_STRIDE_PIXELS).clip(0, scaled_size * 2).astype(int)
    x1, y1, x2, y2 = crop.tolist()
    scaled_crop_size, padded_crop_size = preprocessor.compute_sizes((x2 - x1, y2 - y1))
    area_ratio = math.prod(padded_crop_size) / math.prod(padded_size)
    if scaled_crop_size != (x2 - x1, y2 - y1) or area_ratio > MAX_CROP_AREA_RATIO:
        return detect
    is_inner_edge = crop != (0, 0, *scaled_size)

    def detect_in_crop(image: Array) -> Detections:
        result = detect(resize_antialiased(image, scaled_size)[y1:y2, x1:x2])
        boxes = (result.boxes + np.tile(crop[:2], 2)) / scale_factors
        detections = roi_mask.filter_detections(Detections(boxes, result.labels, result.scores))
        edge_distances = np.abs(detections.boxes * scale_factors - crop)
        is_truncated = (edge_distances < TRUNCATION_MARGIN_PIXELS) & is_inner_edge
        return detect(image) if is_truncated.any() else detections

    return detect_in_crop
