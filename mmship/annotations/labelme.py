"""labelme format: one JSON file per image, with a list of shapes in pixels."""

import math
import re
from pathlib import Path
from typing import Any

from mmship.annotations.issues import create_issue
from mmship.annotations.parsing import (
    IGNORE_FLAGS,
    is_flag_set,
    parse_numbers,
    polygon_to_bbox,
    read_json,
)
from mmship.annotations.per_image import PerImageReader
from mmship.annotations.sample import ImageAnnotation, ImageAnnotationBuilder, normalize_class_name
from mmship.utils.fileio import read_bytes

MAX_JSON_MB = 1024  # A file may embed its image.
IGNORE_CLASS_NAME = "__ignore__"
_SHAPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_AREA_SHAPES = ("rectangle", "oriented_rectangle", "rotation", "polygon", "mask", "circle")


def is_labelme(path: Path) -> bool:
    """Return whether a JSON file has labelme's key. It may still be invalid."""
    return bool(re.search(rb'"shapes"\s*:\s*\[', read_bytes(path, MAX_JSON_MB)))


class LabelmeReader(PerImageReader):
    """Polygons or masks with the same label and `group_id` are one object, and get one box."""

    FORMAT = "labelme"
    EXTENSION = ".json"

    def _read_label_file(self, image: Path, label_file: Path) -> ImageAnnotation:
        content = read_json(label_file, MAX_JSON_MB)
        shapes = content.get("shapes") if isinstance(content, dict) else None
        if not isinstance(shapes, list) or not all(isinstance(shape, dict) for shape in shapes):
            raise ValueError("not a labelme file: it has no list of shapes")
        width, height = parse_numbers(
            [content.get(f"image{key}") or 0 for key in ("Width", "Height")]
        )
        builder = ImageAnnotationBuilder(image, (width, height))
        objects: dict[tuple[str, object], list[dict[str, Any]]] = {}
        for index, shape in enumerate(shapes):
            name = normalize_class_name(str(shape.get("label") or ""))
            if (shape_type := shape.get("shape_type") or "polygon") in _SHAPES_WITHOUT_AREA:
                self._report_skipped_shape(label_file, shape_type, name)
            elif shape_type in _AREA_SHAPES:
                group_id = shape.get("group_id")
                is_part = group_id is not None and shape_type in ("polygon", "mask")
                objects.setdefault((name, str(group_id) if is_part else index), []).append(shape)
            else:
                cause = f"unknown shape_type {str(shape_type)[:40]!r}"
                self._on_issue(create_issue("box", label_file, cause))
        for (name, _), parts in objects.items():
            try:
                if not name:
                    raise ValueError("a shape has no label")
                box = polygon_to_bbox([value for part in parts for value in _parse_points(part)])
                builder.add(name, box, name == IGNORE_CLASS_NAME or any(map(_is_ignored, parts)))
            except ValueError as error:
                self._on_issue(create_issue("box", label_file, error))
        return builder.finish(label_file)


def _is_ignored(shape: dict[str, Any]) -> bool:
    flags = shape | shape["flags"] if isinstance(shape.get("flags"), dict) else shape
    return any(is_flag_set(flags.get(key)) for key in IGNORE_FLAGS)


def _parse_points(shape: dict[str, Any]) -> list[float]:
    """Return x1, y1, x2, y2, ... of points whose bounding box is the shape's."""
    match shape.get("points"):
        case [[_, _] as center, [_, _] as edge] if shape.get("shape_type") == "circle":
            x, y = parse_numbers(center)
            radius = math.dist((x, y), parse_numbers(edge))
            return [x - radius, y - radius, x + radius, y + radius]
        case [_, *_] as points if all(isinstance(p, list) and len(p) == 2 for p in points):
            return parse_numbers([value for point in points for value in point])
    raise ValueError(f"expected a list of [x, y] points, not {str(shape.get('points'))[:60]}")
