"""The rows of YOLO label files: a class index, then normalized coordinates."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from mmship.annotations.parsing import polygon_to_bbox
from mmship.io.delimited_text import iter_numeric_rows
from mmship.structures.bbox import Array, Size, xyxy_to_cxcywh
from mmship.structures.instances import GroundTruth

IGNORE_EXTENSION = ".ignore"  # YOLO has no flag, so ignored boxes have a file of their own.
MAX_LABEL_MB = 16
MAX_OVERHANG_FRACTION = 0.5  # A value further outside 0..1 is in pixels or percent.
KEYPOINT_MARGIN_FRACTION = 0.1  # How far a keypoint may lie outside its box, per box side.
_COLUMNS = "class, x center, y center, width, height"


def iter_yolo_rows(path: Path) -> Iterator[tuple[int, list[float]]]:
    """Yield each row with its line number."""
    return iter_numeric_rows(path, _COLUMNS, _is_heading, MAX_LABEL_MB)


def _is_heading(fields: list[str]) -> bool:
    """Return whether a line is a title or header that does not name corner columns."""
    return not any(re.fullmatch(r"[xy]_?(\d|min|max)|left|top|0?\.\d+", field) for field in fields)


def parse_yolo_box(values: list[float], size: Size, keypoint_value_count: int = 0) -> list[float]:
    """Convert a normalized cxcywh box, with an optional score, or a polygon to xyxy pixels.

    Args:
        keypoint_value_count: The number of values that follow the box in a pose dataset.
    """
    if len(values) in (4, 5) or len(values) - keypoint_value_count in (4, 5):
        x, y, width, height = values = values[:4]
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    elif keypoint_value_count:
        raise ValueError(f"expected {5 + keypoint_value_count} values, not {len(values) + 1}")
    elif len(values) >= 6 and len(values) % 2 == 0:
        box = polygon_to_bbox(values)
    else:
        raise ValueError(f"expected {_COLUMNS}, or a polygon, not {len(values) + 1} values")
    for value in values:
        if not -MAX_OVERHANG_FRACTION <= value <= 1 + MAX_OVERHANG_FRACTION:
            raise ValueError(f"{value:g} is not a normalized coordinate from 0 to 1")
    return [fraction * side for fraction, side in zip(box, size * 2, strict=True)]


def has_keypoints(rows: Iterable[list[float]]) -> bool:
    """Return whether rows without their class are boxes with keypoints, and not polygons.

    Both are lists of normalized numbers. Pose rows have one length, and their points lie in the
    box that the first four values describe.
    """
    long_rows = [row for row in rows if len(row) > 5]
    if len(set(map(len, long_rows))) != 1 or not np.isfinite(values := np.array(long_rows)).all():
        return False
    centers, sizes, keypoints = values[:, None, :2], values[:, None, 2:4], values[:, 4:]

    def contains(points: Array) -> Array:
        is_inside = abs(points - centers) <= sizes * (0.5 + KEYPOINT_MARGIN_FRACTION)
        is_unlabeled = (points == 0).all(axis=2)
        return (is_inside.all(axis=2) | is_unlabeled).all(axis=1)

    if keypoints.shape[1] % 3 == 0 and np.isin(keypoints[:, 2::3], (0, 1, 2)).all():
        return bool(contains(keypoints.reshape(len(values), -1, 3)[..., :2]).mean() >= 0.8)
    if keypoints.shape[1] % 2:
        return False
    # In a polygon, `sizes` would be the second vertex and lie among the others.
    is_pose = contains(keypoints.reshape(len(values), -1, 2))
    return bool(is_pose.mean() >= 0.8 and (is_pose & ~contains(sizes)).mean() >= 0.5)


def format_yolo_rows(ground_truth: GroundTruth, size: Size) -> str:
    rows = zip(ground_truth.labels, xyxy_to_cxcywh(ground_truth.boxes) / (size * 2), strict=True)
    return "".join("{} {:.10f} {:.10f} {:.10f} {:.10f}\n".format(n, *box) for n, box in rows)
