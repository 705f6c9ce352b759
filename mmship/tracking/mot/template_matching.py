"""Template search near the predicted boxes, by normalized cross-correlation."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mmship.structures.bbox import Array
from mmship.tracking.patches import crop_gray_patches, subtract_patch_means
from mmship.utils.jit import jit_compile

TEMPLATE_SIDE_PIXELS = 16
SEARCH_RADIUS_X = 14  # In template pixels.
SEARCH_RADIUS_Y = 4
ROW_MEAN_FRACTION = 0.95  # Subtracted from each row, so that the horizon does not match.
MARGIN_RATIO = 0.15
MIN_MARGIN_PIXELS = 5
DISPLACEMENT_COST = 0.4  # At the search radius. A hull matches itself along its whole length.
VARIANCE_FLOOR = float(TEMPLATE_SIDE_PIXELS**2)  # Keeps textureless water from matching.
_OFFSETS_Y, _OFFSETS_X = np.ogrid[
    -SEARCH_RADIUS_Y : SEARCH_RADIUS_Y + 1, -SEARCH_RADIUS_X : SEARCH_RADIUS_X + 1
]
_DISPLACEMENT_COSTS = DISPLACEMENT_COST * np.hypot(
    _OFFSETS_X / SEARCH_RADIUS_X, _OFFSETS_Y / SEARCH_RADIUS_Y / 2
)


def add_context_margin(boxes: Array) -> Array:
    """Enlarge cxcywh boxes to include the object's contour."""
    return np.hstack([boxes[:, :2], boxes[:, 2:] * (1 + MARGIN_RATIO) + MIN_MARGIN_PIXELS])


def crop_templates(image: Array, boxes: Array) -> Array:
    return crop_gray_patches(
        image, add_context_margin(boxes), (TEMPLATE_SIDE_PIXELS, TEMPLATE_SIDE_PIXELS)
    )


def match_templates(image: Array, templates: Array, boxes: Array) -> tuple[Array, Array]:
    """Return each cxcywh box's (x, y) shift in pixels, and the correlation at that shift."""
    context_boxes, (columns, rows) = (
        add_context_margin(boxes),
        (TEMPLATE_SIDE_PIXELS + 2 * SEARCH_RADIUS_X, TEMPLATE_SIDE_PIXELS + 2 * SEARCH_RADIUS_Y),
    )
    windows = crop_gray_patches(
        image,
        context_boxes * [1, 1, columns / TEMPLATE_SIDE_PIXELS, rows / TEMPLATE_SIDE_PIXELS],
        (columns, rows),
    )
    templates, windows = subtract_patch_means(templates), subtract_patch_means(windows)
    correlations = np.array(list(map(_correlate, templates, windows)))

    indices = np.arange(len(boxes))
    y, x = np.divmod(
        (correlations - _DISPLACEMENT_COSTS).reshape(len(boxes), -1).argmax(1),
        2 * SEARCH_RADIUS_X + 1,
    )
    # The displacement cost selects a peak and must not bias its position.
    neighbors = (x + np.array([[-1], [0], [1]])).clip(0, 2 * SEARCH_RADIUS_X)
    x = neighbors[correlations[indices, y, neighbors].argmax(0), indices]
    patches = sliding_window_view(windows, (TEMPLATE_SIDE_PIXELS, TEMPLATE_SIDE_PIXELS), (1, 2))[
        indices, y, x
    ]
    shifts = np.column_stack([x - SEARCH_RADIUS_X, y - SEARCH_RADIUS_Y]) + _compute_subpixel_shifts(
        templates, patches
    )
    return shifts * context_boxes[:, 2:] / TEMPLATE_SIDE_PIXELS, correlations[indices, y, x]


# Only plain loops: numba takes seconds to compile each expression on whole arrays.
@jit_compile
def _correlate(template: Array, window: Array) -> Array:
    position_count, mean_weight = (
        2 * SEARCH_RADIUS_X + 1,
        np.float32(ROW_MEAN_FRACTION / TEMPLATE_SIDE_PIXELS),
    )
    totals = np.zeros((len(window), position_count), np.float32)
    squares = np.zeros((len(window), position_count), np.float32)
    for row in range(len(window)):
        for column in range(TEMPLATE_SIDE_PIXELS):
            values = window[row, column:]
            for x in range(position_count):
                totals[row, x] += values[x]
                squares[row, x] += values[x] * values[x]

    correlations, energy = (
        np.zeros((2 * SEARCH_RADIUS_Y + 1, position_count), np.float32),
        VARIANCE_FLOOR,
    )
    for row in range(TEMPLATE_SIDE_PIXELS):
        row_mean = mean_weight * template[row].sum()
        for column in range(TEMPLATE_SIDE_PIXELS):
            weight = template[row, column] - row_mean
            energy += weight * template[row, column]
            for y in range(len(correlations)):
                values, products = window[y + row, column:], correlations[y]
                for x in range(position_count):
                    products[x] += weight * values[x]
    for y in range(len(correlations)):
        for x in range(position_count):
            total = variance = 0.0
            for row in range(y, y + TEMPLATE_SIDE_PIXELS):
                total += totals[row, x]
                variance += squares[row, x] - mean_weight * totals[row, x] ** 2
            variance -= (1 - ROW_MEAN_FRACTION) * total**2 / TEMPLATE_SIDE_PIXELS**2
            correlations[y, x] /= np.sqrt((max(variance, 0) + VARIANCE_FLOOR) * energy)
    return correlations


def _compute_subpixel_shifts(templates: Array, patches: Array) -> Array:
    """Apply one Lucas-Kanade step. Unlike parabolic interpolation, it is unbiased at zero."""
    template_std, patch_std = (x.std((1, 2), keepdims=True) + 1e-3 for x in (templates, patches))
    patches = subtract_patch_means(patches) * (template_std / patch_std)
    summed, residual = templates + patches, (templates - patches)[:, 1:-1, 1:-1]
    dx, dy = summed[:, 1:-1, 2:] - summed[:, 1:-1, :-2], summed[:, 2:, 1:-1] - summed[:, :-2, 1:-1]
    jacobian = np.stack([dx, dy], 1).reshape(len(summed), 2, -1) / 4
    steps = np.linalg.solve(
        jacobian @ jacobian.mT + np.eye(2), jacobian @ residual.reshape(len(summed), -1, 1)
    )
    return steps[..., 0].clip(-0.7, 0.7)
