"""Camera motion compensation."""

import cv2
import numpy as np

from mmship.structures.bbox import Array

ANALYSIS_WIDTH_PIXELS = 320
MAX_CORNER_COUNT = 40
MIN_CORNER_COUNT = 6
CORNER_REFRESH_FRAMES = 8  # Detecting corners costs more than tracking them.
MIN_SHIFT_PIXELS = 0.05  # At the analysis width. Smaller shifts are noise that would accumulate.
# Both relative to the median shift of the corners.
FIXED_SHIFT_RATIO = 0.2
MIN_WAVE_RESIDUAL_RATIO = 0.11
# Ridge penalty on zoom, roll and perspective, which few corners constrain poorly.
_REGULARIZATION = np.diag([1e-6, 0.02, 0.2, 0.02, 0.2])
_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)


class CameraMotionEstimator:
    """Tracks background corners by optical flow and fits a quadratic flow field to them."""

    def __init__(self) -> None:
        self._previous_gray: Array | None = None
        self._corners: Array = np.empty((0, 2), np.float32)
        self._corner_age = 0

    def step(self, image: Array, boxes: Array) -> Array:
        """Warp the previous frame's xyxy `boxes` into `image`."""
        height = max(round(ANALYSIS_WIDTH_PIXELS * image.shape[0] / image.shape[1]), 16)
        double_size = cv2.resize(image, (2 * ANALYSIS_WIDTH_PIXELS, 2 * height))
        gray = cv2.resize(
            cv2.cvtColor(double_size, cv2.COLOR_BGR2GRAY), (ANALYSIS_WIDTH_PIXELS, height)
        )
        previous_gray, self._previous_gray = self._previous_gray, gray
        self._corner_age += 1
        if previous_gray is None or not len(boxes):
            self._corner_age = CORNER_REFRESH_FRAMES
            return boxes
        scale = ANALYSIS_WIDTH_PIXELS / image.shape[1]
        if self._corner_age >= CORNER_REFRESH_FRAMES:
            self._corners, self._corner_age = _find_corners(previous_gray, boxes * scale), 0
        if len(self._corners) < MIN_CORNER_COUNT:
            return boxes

        start = self._corners
        end, status, _ = cv2.calcOpticalFlowPyrLK(
            previous_gray,
            gray,
            start,
            start.copy(),
            winSize=(11, 11),
            maxLevel=3,
            criteria=_TERMINATION_CRITERIA,
        )
        is_tracked = status.ravel() > 0
        start, self._corners = start[is_tracked], end[is_tracked]
        if len(self._corners) < max(MIN_CORNER_COUNT, 0.8 * len(is_tracked)):
            self._corner_age = CORNER_REFRESH_FRAMES
        flow = self._corners - start
        if len(start) < MIN_CORNER_COUNT or np.median(np.abs(flow).max(1)) < MIN_SHIFT_PIXELS:
            return boxes
        image_center = np.array([ANALYSIS_WIDTH_PIXELS, height]) / 2
        basis = _compute_basis((start - image_center) / image_center[0])
        field = _fit_flow_field(basis, flow)
        if _is_wave_motion(flow, flow - basis @ field):
            return boxes
        sides = boxes.reshape(-1, 2, 2)
        centers = sides.mean(axis=1, keepdims=True)
        # Each edge moves as its midpoint does.
        midpoints = (centers[:, None] + (sides - centers)[:, :, None] * np.eye(2)).reshape(-1, 2)
        shifts = (
            _compute_basis((midpoints * scale - image_center) / image_center[0]) @ field
        ).reshape(-1, 4, 2)
        return boxes + shifts[:, range(4), [0, 1, 0, 1]] / scale


def _is_wave_motion(flow: Array, residuals: Array) -> bool:
    """Test for a fixed camera over waves: some corners stay, and the others do not move rigidly."""
    lengths = np.sort(np.hypot(*flow.T))
    low, median = lengths[len(lengths) // 10], lengths[len(lengths) // 2]
    residual = np.median(np.hypot(*residuals.T))
    return bool(low < FIXED_SHIFT_RATIO * median and residual > MIN_WAVE_RESIDUAL_RATIO * median)


def _compute_basis(points: Array) -> Array:
    """Return the polynomial basis. A pan moves the sides of a wide view more than its center."""
    x, y = points.T
    return np.array([np.ones_like(x), x, y, x * x, x * y]).T


def _fit_flow_field(basis: Array, shifts: Array) -> Array:
    """Fit the flow field by iteratively reweighted least squares."""
    residuals = shifts - np.median(shifts, axis=0)
    for _ in range(4):
        squares = np.vecdot(residuals, residuals)
        weighted = basis.T / (1 + squares / (2 * np.sort(squares)[len(squares) // 2] + 0.01)) ** 2
        field = np.linalg.solve(weighted @ basis + _REGULARIZATION, weighted @ shifts)
        residuals = shifts - basis @ field
    return field


def _find_corners(gray: Array, boxes: Array) -> Array:
    """Find corners outside `boxes` and above the lowest, to exclude waves and the own vessel."""
    upper_region = gray[: max(int(boxes[:, 3].max()) + 4, 16)]
    mask = np.ones_like(upper_region)
    for x1, y1, x2, y2 in (boxes + np.array([-3, -3, 4, 4])).clip(0).astype(int).tolist():
        mask[y1:y2, x1:x2] = 0
    corners = cv2.goodFeaturesToTrack(upper_region, MAX_CORNER_COUNT, 0.02, 10, mask=mask)
    return np.empty((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)
