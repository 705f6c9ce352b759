"""Subpixel cropping and resizing of image patches."""

import cv2
import numpy as np

from mmship.structures.bbox import Array, Size
from mmship.utils.errors import InputError

MAX_SAMPLED_SIDE_PIXELS = 256


def crop_patch(image: Array, box: Array, size: Size) -> Array:
    """Crop the cxcywh `box` and resize it to `size`, with replicated borders."""
    x, y, width, height = box.tolist()
    # Supersample and average, to prevent aliasing.
    columns, rows = (
        side * max(min(round(length / side), MAX_SAMPLED_SIDE_PIXELS // side, 4), 1)
        for side, length in zip(size, (width, height), strict=True)
    )
    step_x, step_y = width / columns, height / rows
    matrix = np.array(
        [[step_x, 0, x - (width - step_x + 1) / 2], [0, step_y, y - (height - step_y + 1) / 2]]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    patch = cv2.warpAffine(image, matrix, (columns, rows), None, flags, cv2.BORDER_REPLICATE)
    return patch if (columns, rows) == size else cv2.resize(patch, size, None, 0, 0, cv2.INTER_AREA)


def crop_gray_patches(image: Array, boxes: Array, size: Size) -> Array:
    """Return (N, height, width) float32 grayscale patches in 0..255 from a BGR image."""
    stacked = np.vstack([crop_patch(image, box, size) for box in boxes]).astype(np.float32)
    return cv2.cvtColor(stacked, cv2.COLOR_BGR2GRAY).reshape(-1, size[1], size[0])


def subtract_patch_means(patches: Array) -> Array:
    """Subtract from each patch of an (N, height, width) stack its mean."""
    return patches - patches.mean(axis=(1, 2), keepdims=True)


def ensure_bgr(image: Array) -> Array:
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or not image.size:
        raise InputError(f"expected an 8-bit image, not {getattr(image, 'dtype', image)!r:.60}")
    if image.ndim == 2 or image.shape[2:] == (1,):
        return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    if image.shape[2:] != (3,):
        raise InputError(f"expected a BGR or grayscale image, not shape {image.shape}")
    return np.ascontiguousarray(image)
