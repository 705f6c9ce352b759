"""The format-independent annotation of one image."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from mmship.io.image import read_image, read_image_header
from mmship.structures.bbox import Array, Size
from mmship.structures.instances import GroundTruth
from mmship.utils.errors import InputError
from mmship.utils.logging import create_progress_bar

SINGLE_CLASS_NAME = "ship"
UNKNOWN_LABEL = -1


def normalize_class_name(name: str) -> str:
    """Collapse whitespace, and remove control characters, which are invalid in XML."""
    name = " ".join(name.split())
    return name if name.isprintable() else re.sub("[\\0-\\x1f\\x7f-\\x9f\\ud800-\\udfff]", "", name)


def get_class_key(name: str) -> str:
    """Return a key that is equal for names that differ only in case, spacing or Unicode form."""
    return unicodedata.normalize("NFC", normalize_class_name(name)).casefold()


@dataclass(frozen=True, slots=True)
class ImageAnnotation:
    """The labels of one image.

    Attributes:
        label_file: Equal to `image_path` if there is none.
        boxes: (N, 4) xyxy pixels.
        difficult: (N,) mask of the ignored boxes, which are neither targets nor background.
        scored_ignored_indices: The ignored boxes that evaluation counts as regular ones, as
            pycocotools does for `ignore` without `iscrowd`.
    """

    image_path: Path
    label_file: Path
    size: Size
    boxes: Array
    class_names: tuple[str, ...]
    difficult: Array
    scored_ignored_indices: tuple[int, ...] = ()

    @property
    def target_names(self) -> list[str]:
        """The class name of each box that is not ignored."""
        return list(compress(self.class_names, (~self.difficult).tolist()))

    def to_single_class(self) -> "ImageAnnotation":
        return replace(self, class_names=(SINGLE_CLASS_NAME,) * len(self.class_names))

    def get_ground_truth(self, classes: Sequence[str], for_training: bool = False) -> GroundTruth:
        """Return the boxes with labels that index `classes`.

        An ignored box of another class gets `UNKNOWN_LABEL`. Any other such box raises.
        """
        class_indices = {get_class_key(name): index for index, name in enumerate(classes)}
        keys = map(get_class_key, self.class_names)
        labels = np.array([class_indices.get(key, UNKNOWN_LABEL) for key in keys], np.int64)
        if (is_unknown := (labels == UNKNOWN_LABEL) & ~self.difficult).any():
            name, expected = self.class_names[is_unknown.argmax()], ", ".join(map(repr, classes))
            raise InputError(f"{self.label_file}: unknown class {name!r}; expected {expected}")
        difficult = self.difficult.copy()
        if not for_training:
            indices = list(self.scored_ignored_indices)
            difficult[indices] = labels[indices] == UNKNOWN_LABEL
        return GroundTruth(self.boxes, labels, difficult)


class ImageAnnotationBuilder:
    """Collects an image's boxes, with the clipping and validation that all formats share.

    Args:
        declared_size: The width and height in the label file, where 0 means unknown.

    Attributes:
        canvas_size: The width and height that the boxes refer to.
    """

    def __init__(self, image: Path, declared_size: tuple[float, float] = (0, 0)) -> None:
        self._image_path = image
        self._size, orientation = read_image_header(image)
        size = declared_size if all(declared_size) else self._size
        # A tool that ignores the EXIF orientation labels the pixels as they are stored.
        self._orientation = orientation if size != self._size else 0
        self.canvas_size = self._size[::-1] if self._orientation else self._size
        if size != self.canvas_size:
            declared, actual = (f"{width:g}x{height:g}" for width, height in (size, self._size))
            raise ValueError(f"declares an image size of {declared}, but {image.name} is {actual}")
        self._instances: list[tuple[str, Sequence[float], bool]] = []
        self._scored_ignored_indices: list[int] = []

    def add(
        self, name: str, box: Sequence[float], difficult: bool = False, is_scored: bool = False
    ) -> None:
        """Add an xyxy box. With `is_scored`, a `difficult` one is ignored only in training."""
        width, height = self.canvas_size
        x1, y1, x2, y2 = max(box[0], 0), max(box[1], 0), min(box[2], width), min(box[3], height)
        if not (x1 < x2 and y1 < y2):
            coordinates = ", ".join(f"{value:g}" for value in box)
            raise ValueError(
                f"the box ({coordinates}) is empty or outside the {width}x{height} image"
            )
        if self._orientation:
            x1, x2 = (width - x2, width - x1) if self._orientation in (7, 8) else (x1, x2)
            y1, y2 = (height - y2, height - y1) if self._orientation in (6, 7) else (y1, y2)
            x1, y1, x2, y2 = y1, x1, y2, x2
        if difficult and is_scored:
            self._scored_ignored_indices.append(len(self._instances))
        self._instances.append((name, (x1, y1, x2, y2), difficult))

    def finish(self, label_file: Path) -> ImageAnnotation:
        names, boxes, difficult = (
            zip(*self._instances, strict=True) if self._instances else ((), (), ())
        )
        return ImageAnnotation(
            self._image_path,
            label_file,
            self._size,
            np.array(boxes, float).reshape(-1, 4),
            names,
            np.array(difficult, bool),
            tuple(self._scored_ignored_indices),
        )


def get_class_names(
    annotations: Sequence[ImageAnnotation], include_ignored: bool = False
) -> tuple[str, ...]:
    """Return the classes in alphabetical order, each in its most common spelling.

    Args:
        include_ignored: Also return the classes that only ignored boxes have.
    """
    counts: Counter[str] = Counter()
    for annotation in annotations:
        counts.update(annotation.class_names if include_ignored else annotation.target_names)
    spellings: dict[str, str] = {}
    for name, _ in counts.most_common():
        spellings.setdefault(get_class_key(name), name)
    return tuple(spellings[key] for key in sorted(spellings))


def check_images(annotations: Sequence[ImageAnnotation]) -> None:
    """Decode every image once, so that a corrupt one fails a job before it starts."""
    with ThreadPoolExecutor() as pool:
        shapes = pool.map(lambda annotation: read_image(annotation.image_path).shape, annotations)
        for _ in create_progress_bar(shapes, "checking images", len(annotations)):
            pass
