"""The five STMS descriptors. Each maps (N, 32, 32) grayscale patches to (N, length)."""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from mmship.structures.bbox import Array
from mmship.tracking.patches import subtract_patch_means
from mmship.utils.jit import jit_compile

PATCH_SIDE_PIXELS = 32
PATCH_SIZE_PIXELS = (PATCH_SIDE_PIXELS, PATCH_SIDE_PIXELS)
MAX_DESCRIPTOR_LENGTH = 324
MIN_INTENSITY_RANGE = 1e-3  # Below this, a patch is constant.


def _build_convolution_matrix(kernel: Array) -> Array:
    """Return the matrix that convolves a patch row with `kernel`, with symmetric padding."""
    mirrored = np.pad(np.eye(PATCH_SIDE_PIXELS), ((len(kernel) // 2,) * 2, (0, 0)), "symmetric")
    return np.column_stack([np.convolve(column, kernel, "valid") for column in mirrored.T])


def _build_pooling_matrix(size: int) -> Array:
    return np.kron(np.eye(PATCH_SIDE_PIXELS // size), np.full(size, 1 / size)).astype(np.float32)


def _build_gaussian_kernel(sigma: float, truncate: float) -> tuple[Array, Array]:
    x = np.arange(-math.ceil(truncate * sigma), math.ceil(truncate * sigma) + 1)
    gaussian = np.exp(-(x**2) / (2 * sigma**2))
    return x, gaussian / gaussian.sum()


def _build_log_matrices(sigma: float = 1.4) -> Array:
    x, gaussian = _build_gaussian_kernel(sigma, 4)
    kernels = (gaussian, gaussian * (x**2 - sigma**2) / sigma**4)
    return np.array(
        [_build_pooling_matrix(2) @ _build_convolution_matrix(kernel) for kernel in kernels],
        np.float32,
    )


def _build_gabor_matrices(wavelength: float = 6, sigma: float = 2.5) -> Array:
    """Return the separable (vertical, horizontal) factors for four orientations."""
    x, gaussian = _build_gaussian_kernel(sigma, 3)
    angles = np.arange(4) * np.pi / 4
    frequencies = 2 * np.pi / wavelength * np.array([np.sin(angles), np.cos(angles)])
    matrices = [
        [_build_convolution_matrix(gaussian * np.exp(1j * frequency * x)) for frequency in row]
        for row in frequencies
    ]
    return np.array(matrices, np.complex64)


_LOG_SMOOTHING, _LOG_SECOND_DERIVATIVE = _build_log_matrices()
_GABOR_VERTICAL, _GABOR_HORIZONTAL = _build_gabor_matrices()
_EDGE_BLUR = (
    _build_pooling_matrix(2) @ _build_convolution_matrix(_build_gaussian_kernel(1, 4)[1])
).astype(np.float32)
_POOL_4 = _build_pooling_matrix(4)
_BIN_EDGES = np.array([f(np.arange(1, 9) * np.pi / 9) for f in (np.cos, np.sin)], np.float32)


def compute_hog_descriptor(patches: Array) -> Array:
    """9 unsigned bins, cells of 8 pixels, blocks of 2 by 2 cells, L2-Hys."""
    cells = _compute_orientation_histograms(patches, _BIN_EDGES)
    corners = [cells[:, y : y + 3, x : x + 3] for y in (0, 1) for x in (0, 1)]
    blocks = np.concatenate(corners, axis=3)
    return _normalize_l2(_normalize_l2(blocks).clip(max=0.2)).reshape(len(patches), -1)


@jit_compile
def _compute_orientation_histograms(patches: Array, edges: Array) -> Array:
    cells = np.zeros((len(patches), PATCH_SIDE_PIXELS // 8, PATCH_SIDE_PIXELS // 8, 9), np.float32)
    for n in range(len(patches)):
        for y in range(PATCH_SIDE_PIXELS):
            for x in range(PATCH_SIDE_PIXELS):
                dx = (
                    patches[n, y, x + 1] - patches[n, y, x - 1]
                    if 0 < x < PATCH_SIDE_PIXELS - 1
                    else 0.0
                )
                dy = (
                    patches[n, y + 1, x] - patches[n, y - 1, x]
                    if 0 < y < PATCH_SIDE_PIXELS - 1
                    else 0.0
                )
                if dy < 0 or (dy == 0 and dx < 0):
                    dx, dy = -dx, -dy
                orientation = 0
                for edge in range(8):  # Comparing with bin edges is faster than an arctangent.
                    orientation += dy * edges[0, edge] >= dx * edges[1, edge]
                cells[n, y // 8, x // 8, orientation] += math.sqrt(dx * dx + dy * dy)
    return cells


def compute_log_descriptor(patches: Array) -> Array:
    """The signed Laplacian of Gaussian at sigma 1.4, pooled 2 by 2."""
    patches = subtract_patch_means(patches)
    response = (
        _LOG_SECOND_DERIVATIVE @ patches @ _LOG_SMOOTHING.T
        + _LOG_SMOOTHING @ patches @ _LOG_SECOND_DERIVATIVE.T
    )
    return response.reshape(len(patches), -1)


def compute_lbp_descriptor(patches: Array) -> Array:
    """Histograms of the 10 rotation-invariant uniform patterns, on a grid of 4 by 4."""
    return _compute_lbp_histograms(patches).reshape(len(patches), -1)


@jit_compile
def _compute_lbp_histograms(patches: Array) -> Array:
    cells = np.zeros((len(patches), PATCH_SIDE_PIXELS // 8, PATCH_SIDE_PIXELS // 8, 10), np.float32)
    # Bilinear weights of a diagonal neighbor at radius 1.
    straight, diagonal = math.sqrt(0.5) - 0.5, 0.5
    for n in range(len(patches)):
        p = patches[n]
        for y in range(1, PATCH_SIDE_PIXELS - 1):
            for x in range(1, PATCH_SIDE_PIXELS - 1):
                c = p[y, x]
                east, north = p[y, x + 1] - c, p[y - 1, x] - c
                west, south = p[y, x - 1] - c, p[y + 1, x] - c
                ring = (
                    east >= 0,
                    straight * (east + north) + diagonal * (p[y - 1, x + 1] - c) >= 0,
                    north >= 0,
                    straight * (north + west) + diagonal * (p[y - 1, x - 1] - c) >= 0,
                    west >= 0,
                    straight * (west + south) + diagonal * (p[y + 1, x - 1] - c) >= 0,
                    south >= 0,
                    straight * (south + east) + diagonal * (p[y + 1, x + 1] - c) >= 0,
                )
                ones = transitions = 0
                for index in range(8):
                    ones += ring[index]
                    transitions += ring[index] != ring[(index + 1) % 8]
                cells[n, y // 8, x // 8, ones if transitions <= 2 else 9] += 1
    return cells


def compute_gabor_descriptor(patches: Array) -> Array:
    """Magnitudes at four orientations, wavelength 6 and sigma 2.5, pooled 4 by 4."""
    responses = (
        _GABOR_VERTICAL
        @ subtract_patch_means(patches)[:, None].astype(np.complex64)
        @ _GABOR_HORIZONTAL.mT
    )
    return (_POOL_4 @ np.abs(responses) @ _POOL_4.T).reshape(len(patches), -1)


def compute_canny_descriptor(patches: Array) -> Array:
    """Edges at thresholds 50 and 150 once stretched to 0..255, blurred and pooled 2 by 2."""
    low, span = patches.min(axis=(1, 2), keepdims=True), np.ptp(patches, (1, 2), keepdims=True)
    stretched = ((patches - low) * (255 / span.clip(MIN_INTENSITY_RANGE))).round().astype(np.uint8)
    edges = np.array([cv2.Canny(patch, 50, 150) for patch in stretched], np.float32)
    return (_EDGE_BLUR @ edges @ _EDGE_BLUR.T).reshape(len(patches), -1)


DESCRIPTORS: dict[str, Callable[[Array], Array]] = {
    "hog": compute_hog_descriptor,
    "log": compute_log_descriptor,
    "lbp": compute_lbp_descriptor,
    "gabor": compute_gabor_descriptor,
    "canny": compute_canny_descriptor,
}


def compute_descriptors(patches: Array, views: Sequence[str]) -> Array:
    """Return zero-padded (views, N, length) vectors of zero mean and unit norm.

    Constant patches give zero vectors.
    """
    vectors = np.zeros((len(views), len(patches), MAX_DESCRIPTOR_LENGTH), np.float32)
    for row, view in zip(vectors, views, strict=True):
        values = DESCRIPTORS[view](patches)
        row[:, : values.shape[1]] = values - values.mean(axis=1, keepdims=True)
    vectors[:, np.ptp(patches, (1, 2)) < MIN_INTENSITY_RANGE] = 0
    return _normalize_l2(vectors)


def _normalize_l2(vectors: Array) -> Array:
    return vectors / np.sqrt(np.vecdot(vectors, vectors) + 1e-10)[..., None]
