"""Detects that a fixed camera has left its view, in which the counting lines were drawn."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from mmship.structures.bbox import Array, Size

ANALYSIS_DIAGONAL_PIXELS = 440
MAX_CORNER_COUNT = 250
MIN_CORNER_STRENGTH = 2e-4  # `cv2.cornerMinEigenVal`. Sensor noise stays below it.
MATCH_TOLERANCE_PIXELS = 1.5
CELL_SIDE_PIXELS = 24  # Evidence is counted in grid cells, so one textured object has little.
# Displacements relative to the frame's diagonal. Smaller ones are compensated.
MOVED_RATIO = 0.03
RETURNED_RATIO = 0.02
# Captions stay in place when the camera turns, and are near the top or bottom.
CAPTION_BAND_RATIO = 0.15
CAPTION_WEIGHT = 0.15
MIN_CELL_COUNT = 6
MOVED_EVIDENCE_RATIO = 4  # Clouds and wakes move too, so fixed cells outweigh moved ones.
# A cut to another view: the matched cells fall to this fraction between two checks.
CUT_EVIDENCE_RATIO = 0.1
MIN_CUT_CELL_COUNT = 10
CHANCE_CELL_COUNT = 3
MAX_CUT_SECONDS = 10.0  # Over a longer gap, the light can change as much.
KEYFRAME_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class _Features:
    points: Array  # (N, 2) at the analysis scale.
    descriptors: Array  # (N, 32) ORB.


class ViewMonitor:
    """Matches background features with a keyframe, which is renewed as the light changes.

    A view without features, as in fog or at night, leaves the state unchanged.

    Attributes:
        is_moved: Whether the camera is away from its initial view.
        offset: The (x, y) displacement of the scene in frame pixels, while it is not.
    """

    def __init__(self, size: Size) -> None:
        self.is_moved, self.offset = False, np.zeros(2)
        self._scale = min(ANALYSIS_DIAGONAL_PIXELS / math.hypot(*size), 1)
        self._size = max(round(size[0] * self._scale), 1), max(round(size[1] * self._scale), 1)
        self._orb = cv2.ORB.create(nlevels=1, edgeThreshold=12, patchSize=21)
        self._keyframe = _Features(np.empty((0, 2)), np.empty((0, 32), np.uint8))
        self._keyframe_time = self._time = -math.inf
        self._keyframe_evidence = 0.0
        self._fixed_points: Array = np.empty((0, 2))  # Matched in the previous check.

    def update(self, image: Array, ship_boxes: Array, time: float) -> None:
        """Compare a BGR frame with the keyframe, outside the xyxy `ship_boxes`."""
        mask = np.ones(self._size[::-1], np.uint8)
        for x1, y1, x2, y2 in (ship_boxes * self._scale + (-3, -3, 4, 4)).clip(0).astype(int):
            mask[y1:y2, x1:x2] = 0
        features = self._detect_features(image, mask)
        old_points, new_points = _match_features(self._keyframe, features)
        shifts, diagonal = new_points - old_points, math.hypot(*self._size)
        is_fixed = np.hypot(*(shifts - self.offset * self._scale).T) <= MATCH_TOLERANCE_PIXELS
        evidence = self._count_cells(new_points[is_fixed])

        transform, is_inlier = _fit_similarity(old_points[~is_fixed], new_points[~is_fixed])
        moved_evidence = self._count_cells(new_points[~is_fixed][is_inlier])
        points = features.points - self.offset * self._scale
        if moved_evidence >= max(MIN_CELL_COUNT, MOVED_EVIDENCE_RATIO * evidence):
            corners = np.array([[x, y] for x in (0, self._size[0]) for y in (0, self._size[1])])
            corner_shifts = corners @ transform[:, :2].T + transform[:, 2] - corners
            limit = RETURNED_RATIO if self.is_moved else MOVED_RATIO
            self.is_moved = bool(np.hypot(*corner_shifts.T).max() > limit * diagonal)
            if not self.is_moved:
                self.offset = corner_shifts.mean(axis=0) / self._scale
                points = (features.points - transform[:, 2]) @ np.linalg.inv(transform[:, :2]).T
            evidence = moved_evidence
        elif self.is_moved:
            self.is_moved = evidence < max(1, 2 * CUT_EVIDENCE_RATIO * self._keyframe_evidence)
        else:
            x, y = self._fixed_points.astype(int).T
            expected = self._count_cells(self._fixed_points[mask[y, x] > 0])
            self.is_moved = (
                expected >= MIN_CUT_CELL_COUNT
                and evidence + moved_evidence < CUT_EVIDENCE_RATIO * expected + CHANCE_CELL_COUNT
                and len(points) > len(self._keyframe.points) / 2
                and abs(time - self._time) <= MAX_CUT_SECONDS
            )
        self._time, self._fixed_points = time, new_points[is_fixed]
        self._keyframe_evidence = self._keyframe_evidence or evidence * (not self.is_moved)
        is_stale = abs(time - self._keyframe_time) > KEYFRAME_SECONDS or (
            evidence < self._keyframe_evidence / 2
        )
        is_usable = self._count_cells(features.points) >= MIN_CELL_COUNT
        if is_stale and is_usable and not self.is_moved:
            self._keyframe = _Features(points, features.descriptors)
            self._keyframe_time, self._keyframe_evidence = time, 0.0

    def _detect_features(self, image: Array, mask: Array) -> _Features:
        width, height = self._size
        double_size = cv2.cvtColor(cv2.resize(image, (2 * width, 2 * height)), cv2.COLOR_BGR2GRAY)
        gray = cv2.resize(double_size, self._size, interpolation=cv2.INTER_AREA)
        corners, strengths = cv2.goodFeaturesToTrackWithQuality(
            gray, MAX_CORNER_COUNT, 0.002, 6, mask
        )
        strong_corners = (
            [] if corners is None else corners[strengths.ravel() >= MIN_CORNER_STRENGTH]
        )
        keypoints = [
            cv2.KeyPoint(x, y, 21, 0) for x, y in np.reshape(strong_corners, (-1, 2)).tolist()
        ]
        described, descriptors = self._orb.compute(gray, keypoints)
        points = np.array([keypoint.pt for keypoint in described]).reshape(-1, 2)
        return _Features(points, descriptors)

    def _count_cells(self, points: Array) -> float:
        """Return the weighted number of grid cells that contain a point."""
        is_central = abs(points[:, 1] / self._size[1] - 0.5) < 0.5 - CAPTION_BAND_RATIO
        cells = (points // CELL_SIDE_PIXELS) @ (1, ANALYSIS_DIAGONAL_PIXELS)
        central_count = len(np.unique(cells[is_central]))
        return central_count + CAPTION_WEIGHT * (len(np.unique(cells)) - central_count)


def _match_features(old: _Features, new: _Features) -> tuple[Array, Array]:
    """Return the points of the mutual nearest neighbors."""
    if not len(old.points) or not len(new.points):
        return np.empty((0, 2)), np.empty((0, 2))
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, True).match(old.descriptors, new.descriptors)
    indices = np.array([(match.queryIdx, match.trainIdx) for match in matches]).reshape(-1, 2)
    return old.points[indices[:, 0]], new.points[indices[:, 1]]


def _fit_similarity(old_points: Array, new_points: Array) -> tuple[Array, Array]:
    """Return a (2, 3) similarity transform by RANSAC, and which points are its inliers."""
    if len(old_points) >= MIN_CELL_COUNT:
        transform, inliers = cv2.estimateAffinePartial2D(
            old_points, new_points, None, cv2.RANSAC, MATCH_TOLERANCE_PIXELS, 300
        )
        if transform is not None:
            return transform, inliers.ravel() > 0
    return np.eye(2, 3), np.zeros(len(old_points), bool)
