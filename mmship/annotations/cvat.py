"""The "CVAT for images" format: one XML file, with an `<image>` element per image."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from mmship.annotations.base import (
    SPLIT_NAMES,
    AnnotationReader,
    FilePair,
    infer_label_file_split,
    infer_split_name,
)
from mmship.annotations.image_index import ImageIndex
from mmship.annotations.issues import DatasetIssue, IssueHandler, create_issue, raise_issue
from mmship.annotations.parsing import (
    IGNORE_FLAGS,
    is_flag_set,
    parse_numbers,
    polygon_to_bbox,
    read_xml,
    rotate_bbox,
)
from mmship.annotations.sample import ImageAnnotation, ImageAnnotationBuilder, normalize_class_name
from mmship.utils.errors import InputError
from mmship.utils.fileio import read_bytes

MAX_XML_MB = 256


def is_cvat(path: Path) -> bool:
    """Return whether an XML file has CVAT's root element. It may still be invalid."""
    return bool(re.search(rb"<annotations[\s>]", read_bytes(path, MAX_XML_MB)[:4096]))


class CvatReader(AnnotationReader):
    """An image's split is its `subset`, or else that of its label file or of its directory."""

    FORMAT = "cvat"

    def __init__(
        self,
        root: Path,
        files: Sequence[Path],
        label_files: Sequence[Path],
        on_issue: IssueHandler = raise_issue,
    ) -> None:
        super().__init__(root, on_issue)
        self._images = ImageIndex(files)
        self._splits: dict[str, list[FilePair]] = defaultdict(list)
        self._elements: dict[Path, Element] = {}
        for path in label_files:
            try:
                self._load_label_file(path)
            except ValueError as error:
                on_issue(create_issue("broken", path, error))

    def _get_split_names(self) -> Iterable[str]:
        return self._splits

    def _list_pairs(self, split: str) -> list[FilePair]:
        return self._splits[split]

    def _load_label_file(self, path: Path) -> None:
        document = read_xml(path, MAX_XML_MB)
        if document.find("track") is not None:
            raise ValueError('is in the format "CVAT for video"; export it as "CVAT for images"')
        names = (name.text or "" for name in document.iterfind("meta//labels/label/name"))
        classes = [*self.listed_classes, *filter(None, map(normalize_class_name, names))]
        self.listed_classes = list(dict.fromkeys(classes))
        file_split = infer_label_file_split(path, self.root)
        for element in document.findall("image"):
            subset, name = element.get("subset", ""), element.get("name", "")
            split = SPLIT_NAMES.get(subset.lower()) or file_split
            try:
                # A project's images are in images/SUBSET/.
                image = self._images.find_image(f"{subset}/{name}".lstrip("/"), path, split or "")
                if self._elements.setdefault(image, element) is not element:
                    raise InputError(f"{path}: labels {image} a second time")
            except InputError as error:
                self._on_issue(DatasetIssue("unpaired", path, str(error)))
            else:
                split = split or infer_split_name(Path(name).parent, Path(Path(name).anchor))
                self._splits[split or "train"].append((image, path))

    def _read_annotation(self, image: Path, label_file: Path) -> ImageAnnotation:
        element = self._elements.pop(image)
        width, height = parse_numbers([element.get(key) or 0 for key in ("width", "height")])
        builder = ImageAnnotationBuilder(image, (width, height))
        for shape in element:
            if shape.tag == "tag":  # A label of the whole image.
                continue
            try:
                if not (name := normalize_class_name(shape.get("label", ""))):
                    raise ValueError(f"a <{shape.tag}> has no label")
                if box := _parse_box(shape):
                    builder.add(name, box, _is_ignored(shape))
                else:
                    self._report_skipped_shape(label_file, shape.tag, name)
            except ValueError as error:
                self._on_issue(create_issue("box", label_file, error, f", image {image.name}"))
        return builder.finish(label_file)


def _is_ignored(shape: Element) -> bool:
    return any(
        attribute.get("name", "").lower() in IGNORE_FLAGS and is_flag_set(attribute.text)
        for attribute in shape.findall("attribute")
    )


def _parse_box(shape: Element) -> Sequence[float] | None:
    """Return the xyxy bounding box of a shape, or None if its type encloses no area."""

    def parse_attributes(*keys: str) -> list[float]:
        return parse_numbers([shape.get(key) for key in keys])

    (degrees,) = parse_numbers([shape.get("rotation") or 0])
    match shape.tag:
        case "box":
            return rotate_bbox(parse_attributes("xtl", "ytl", "xbr", "ybr"), degrees)
        case "ellipse":
            x, y, rx, ry = parse_attributes("cx", "cy", "rx", "ry")
            return rotate_bbox([x - rx, y - ry, x + rx, y + ry], degrees, is_ellipse=True)
        case "mask":
            x, y, width, height = parse_attributes("left", "top", "width", "height")
            return [x, y, x + width, y + height]
        case "polygon":
            points = parse_numbers(re.split("[,;]", shape.get("points", "")))
            if len(points) % 2:
                raise ValueError(f"a <polygon> has an odd number of coordinates, {len(points)}")
            return polygon_to_bbox(points)
    return None
