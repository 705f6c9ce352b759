"""OTB box files: x, y, width and height of one target, one line per frame."""

import re
from pathlib import Path

import numpy as np

from mmship.io.delimited_text import iter_numeric_rows
from mmship.structures.bbox import Array
from mmship.utils.errors import InputError

_EXPECTED_COLUMNS = "x, y, width, height"
_COLUMN_NAMES = ({"x", "left"}, {"y", "top"}, {"w", "width"}, {"h", "height"})


def read_boxes(path: Path) -> Array:
    """Return a (frame_count, 4) array. A row is NaN where the box is empty or not finite."""
    boxes: list[list[float]] = []
    for line_number, box in iter_numeric_rows(path, _EXPECTED_COLUMNS, _is_header):
        if len(box) != 4:
            raise InputError(
                f"{path}, line {line_number}: expected {_EXPECTED_COLUMNS}, not {len(box)} values"
            )
        boxes.append(box)
    array = np.reshape(boxes, (-1, 4))
    array[~(np.isfinite(array).all(axis=1) & (array[:, 2:] > 0).all(axis=1))] = np.nan
    if np.isnan(array).all():
        raise InputError(f"{path}: contains no boxes")
    return array


def _is_header(fields: list[str]) -> bool:
    """Accept a title or x, y, w, h names. Other columns, such as x2 and y2, would be misread."""
    if len(fields) != 4:
        return True
    is_xywh = all(field in names for field, names in zip(fields, _COLUMN_NAMES, strict=True))
    return is_xywh or not any(
        re.fullmatch(r"c?[xywh](\d|_?m..)?|#.*|n/a", field) for field in fields
    )


def format_box(box: tuple[float, ...]) -> str:
    return ",".join(f"{round(value, 2):z.10g}" for value in box)
