"""Pascal VOC format: one XML file per image, paired by file name."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from mmship.annotations.issues import create_issue
from mmship.annotations.parsing import IGNORE_FLAGS, is_flag_set, read_xml, rotate_bbox
from mmship.annotations.per_image import PerImageReader
from mmship.annotations.sample import ImageAnnotation, ImageAnnotationBuilder, normalize_class_name
from mmship.structures.bbox import Array, Size

MAX_XML_MB = 16
_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")


class VocReader(PerImageReader):
    """Coordinates in the files are 1-based, and `xmax` and `ymax` are inclusive."""

    FORMAT = "voc"
    EXTENSION = ".xml"

    def _read_label_file(self, image: Path, label_file: Path) -> ImageAnnotation:
        root = read_xml(label_file, MAX_XML_MB)
        if root.tag != "annotation":
            raise ValueError(f"not a VOC file: it starts with <{root.tag}>, not <annotation>")
        size = root.find("size")
        width, height = _parse_number(size, "width", 0), _parse_number(size, "height", 0)
        builder = ImageAnnotationBuilder(image, (width, height))
        for instance in root.findall("object"):
            try:
                builder.add(*_parse_object(instance))
            except ValueError as error:
                self._on_issue(create_issue("box", label_file, error))
        return builder.finish(label_file)


def _parse_object(instance: ElementTree.Element) -> tuple[str, Sequence[float], bool]:
    """Return the class name, the xyxy box and whether it is ignored."""
    if not (name := normalize_class_name(instance.findtext("name", ""))):
        raise ValueError("an <object> has no <name>")
    corners = instance.find("bndbox")
    xmin, ymin, xmax, ymax = (_parse_number(corners, tag) for tag in _CORNER_TAGS)
    box: Sequence[float] = (xmin - 1, ymin - 1, xmax, ymax)
    is_ignored = is_flag_set(instance.findtext("difficult"))
    for attribute in instance.iter("attribute"):  # Written by CVAT.
        if (key := attribute.findtext("name", "").lower()) == "rotation":
            box = rotate_bbox(box, _parse_number(attribute, "value", 0))
        elif key in IGNORE_FLAGS:
            is_ignored |= is_flag_set(attribute.findtext("value"))
    return name, box, is_ignored


def _parse_number(
    parent: ElementTree.Element | None, tag: str, default: float | None = None
) -> float:
    text = "" if parent is None else parent.findtext(tag, "").strip()
    if not text:
        if default is None:
            raise ValueError(f"an <object> has no <bndbox/{tag}>")
        return default
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"<{tag}> is {text[:60]!r}, not a number")
    return value


def format_voc_xml(
    file_name: str, size: Size, names: Sequence[str], boxes: Array, difficult: Array
) -> str:
    def add_element(
        parent: ElementTree.Element, tag: str, **children: object
    ) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for name, value in children.items():
            ElementTree.SubElement(element, name).text = str(value)
        return element

    root = ElementTree.Element("annotation")
    ElementTree.SubElement(root, "filename").text = file_name
    add_element(root, "size", width=size[0], height=size[1], depth=3)
    for name, box, is_difficult in zip(
        names, boxes + np.array([1, 1, 0, 0]), difficult, strict=True
    ):
        corners = {tag: f"{value:.12g}" for tag, value in zip(_CORNER_TAGS, box, strict=True)}
        instance = add_element(root, "object", name=name, difficult=int(is_difficult))
        add_element(instance, "bndbox", **corners)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"
