"""Dense features of a search window, for the correlation filter."""

import cv2
import numpy as np

from mmship.structures.bbox import Array
from mmship.utils.jit import jit_compile

CELL_SIZE_PIXELS = 2  # Window pixels per side of a cell.
_ANGLES = np.arange(6) * np.pi / 6
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)


def compute_dense_features(window: Array, likelihood: Array) -> Array:
    """Return (22, rows, columns): 12 signed and 6 unsigned gradients, YUV and `likelihood`."""
    pixels = window.astype(np.float32)
    signed = _compute_gradient_cells(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), _DIRECTIONS)
    # The constants keep local normalization from amplifying noise on calm water.
    signed /= np.sqrt(cv2.blur(np.einsum("cyx,cyx->yx", signed, signed), (3, 3)) + 256)
    np.minimum(signed, 0.6, out=signed)

    yuv = cv2.cvtColor(_pool_cells(pixels), cv2.COLOR_BGR2YUV)
    luminance, *chroma = cv2.split(cv2.subtract(yuv, np.array(cv2.mean(yuv))))
    luminance = luminance / np.sqrt(cv2.blur(luminance**2, (9, 9)) + 100) / 4
    color_features = [luminance, *np.tanh(np.array(chroma) / 20) / 2, _pool_cells(likelihood)]
    return np.concatenate([signed, signed[:6] + signed[6:], color_features])


def _pool_cells(values: Array) -> Array:
    return cv2.resize(
        values, None, fx=1 / CELL_SIZE_PIXELS, fy=1 / CELL_SIZE_PIXELS, interpolation=cv2.INTER_AREA
    )


@jit_compile
def _compute_gradient_cells(gray: Array, directions: Array) -> Array:
    """Return each cell's gradient magnitude along `directions`, then along their opposites."""
    height, width = gray.shape
    half, zero = directions.shape[1], np.float32(0)
    cells = np.zeros((2 * half, height // CELL_SIZE_PIXELS, width // CELL_SIZE_PIXELS), np.float32)
    dx, dy = np.zeros(width, np.float32), np.zeros(width, np.float32)
    votes = np.zeros(width, np.float32)
    for y in range(1, height - 1):
        for x in range(width - 2):
            dx[x + 1] = gray[y, x + 2] - gray[y, x]
            dy[x + 1] = gray[y + 1, x + 1] - gray[y - 1, x + 1]
        for d in range(half):
            cos, sin = directions[0, d], directions[1, d]
            for x in range(width):
                projection = dx[x] * cos + dy[x] * sin
                squared_cosine = (
                    projection * projection / (dx[x] * dx[x] + dy[x] * dy[x] + np.float32(1e-3))
                )
                votes[x] = (
                    projection * squared_cosine * squared_cosine * squared_cosine
                )  # Soft binning by cos^7.
            forward, backward = (
                cells[d, y // CELL_SIZE_PIXELS],
                cells[d + half, y // CELL_SIZE_PIXELS],
            )
            for x in range(width // CELL_SIZE_PIXELS):
                left, right = votes[2 * x], votes[2 * x + 1]
                forward[x] += max(left, zero) + max(right, zero)
                backward[x] -= min(left, zero) + min(right, zero)
    return cells
