"""Parsing of XML, JSON, numbers and shapes, shared by the readers. Errors are `ValueError`."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from mmship.utils.fileio import read_bytes

IGNORE_FLAGS = ("difficult", "iscrowd", "ignore")
_XML_DECLARATION = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")


def read_xml(path: Path, max_mb: int) -> ElementTree.Element:
    """Return the root element, with all tags in lower case and without namespaces."""
    data = read_bytes(path, max_mb).lstrip()
    declaration = _XML_DECLARATION.match(data)
    try:
        # Expat decodes no multibyte encoding but Unicode's. GB2312 commonly stands for GB18030.
        encoding = declaration and declaration[1].decode().lower().replace("gb2312", "gb18030")
        root = ElementTree.fromstring(data.decode(encoding) if encoding else data)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f"broken XML: {error}") from error
    if root.tag.startswith("{") or not "".join([element.tag for element in root.iter()]).islower():
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
    return root


def read_json(path: Path, max_mb: int) -> Any:
    data = read_bytes(path, max_mb)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"broken JSON: {error}") from error


def parse_numbers(values: Any) -> list[float]:
    try:
        numbers = list(map(float, values))
    except (TypeError, ValueError, OverflowError):
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"expected numbers, not {str(values)[:60]}")
    return numbers


def is_flag_set(value: object) -> bool:
    return value is not None and str(value).strip().lower() in ("1", "1.0", "true")


def polygon_to_bbox(points: Sequence[float]) -> list[float]:
    """Return the xyxy bounding box of a polygon given as x1, y1, x2, y2, ..."""
    xs, ys = points[::2], points[1::2]
    return [min(xs), min(ys), max(xs), max(ys)]


def rotate_bbox(box: Sequence[float], degrees: float, is_ellipse: bool = False) -> Sequence[float]:
    """Return the bounding box of an xyxy box, or its ellipse, rotated about its center."""
    x1, y1, x2, y2 = box
    if not degrees or x2 <= x1 or y2 <= y1:
        return box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    x, y, a, b = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
    if is_ellipse:
        a, b = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    else:
        a, b = a * cos + b * sin, a * sin + b * cos
    return [round(value, 8) for value in (x - a, y - b, x + a, y + b)]
