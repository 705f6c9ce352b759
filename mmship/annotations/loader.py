"""Format detection, and reading several datasets as one."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from mmship.annotations.base import AnnotationReader, check_has_boxes
from mmship.annotations.coco import CocoReader, find_coco_files
from mmship.annotations.cvat import CvatReader, is_cvat
from mmship.annotations.issues import IssueHandler, create_issue, raise_issue
from mmship.annotations.labelme import LabelmeReader, is_labelme
from mmship.annotations.sample import ImageAnnotation, get_class_key, get_class_names
from mmship.annotations.voc import VocReader
from mmship.annotations.yolo import YoloReader
from mmship.annotations.yolo_yaml import is_yaml
from mmship.io.image import IMAGE_EXTENSIONS, is_image
from mmship.utils.constants import INPUT_LABEL_FORMATS
from mmship.utils.errors import InputError
from mmship.utils.fileio import PathLike, as_paths, walk_files

BOX_TOLERANCE_PIXELS = 2  # Tools differ in pixel origin and rounding.

type ReaderFactory = Callable[[IssueHandler], AnnotationReader]


def open_dataset(
    data: PathLike, labels: str | None = None, on_issue: IssueHandler = raise_issue
) -> AnnotationReader:
    """Open a dataset. If it has several formats, `labels` selects one, or they must agree."""
    if labels not in (None, *INPUT_LABEL_FORMATS):
        raise InputError(f"labels {labels!r}: expected one of {', '.join(INPUT_LABEL_FORMATS)}")
    root = Path(data)
    formats = (
        _detect_directory_formats(root, labels) if root.is_dir() else _detect_file_format(root)
    )
    if not formats:
        raise InputError(f"{data}: contains no VOC, COCO, YOLO, CVAT or labelme labels")
    if labels in formats:
        return formats[labels](on_issue)
    if len(formats) > 1 and (conflict := _describe_format_conflict(formats)):
        cause = f"{conflict}. Choose with --labels {'|'.join(formats)}"
        on_issue(create_issue("formats", root, cause))
    return next(iter(formats.values()))(on_issue)


def _detect_file_format(path: Path) -> dict[str, ReaderFactory]:
    if not path.exists():
        raise InputError(f"{path}: no such directory")
    if is_yaml(path):
        return {"yolo": partial(YoloReader, path, [])}
    is_json = path.suffix.lower() == ".json"
    if not is_json and not (path.suffix.lower() == ".xml" and is_cvat(path)):
        raise InputError(f"{path}: not a directory, data.yaml, COCO or CVAT file")
    path = path.absolute()
    images = list(filter(is_image, walk_files(path.parent)))
    images = images or list(walk_files(path.parent.parent))  # In `annotations/`.
    reader_type = CocoReader if is_json else CvatReader
    return {reader_type.FORMAT: partial(reader_type, path, images, [path])}


def _detect_directory_formats(root: Path, labels: str | None) -> dict[str, ReaderFactory]:
    files = list(walk_files(root))
    files_by_extension: dict[str, list[tuple[str, Path]]] = {".xml": [], ".json": [], ".txt": []}
    image_stems = set()
    for path in files:
        name, dot, extension = path.name.casefold().rpartition(".")
        if dot + extension in IMAGE_EXTENSIONS:
            image_stems.add(name)
        elif dot + extension in files_by_extension:
            files_by_extension[dot + extension].append((name, path))

    def select_files(extension: str, has_image: bool) -> list[Path]:
        entries = files_by_extension[extension]
        return [path for stem, path in entries if (stem in image_stems) == has_image]

    formats: dict[str, ReaderFactory] = {}
    if select_files(".xml", has_image=True):
        formats["voc"] = partial(VocReader, root, files)
    if coco_files := find_coco_files(select_files(".json", has_image=False)):
        formats["coco"] = partial(CocoReader, root, files, coco_files)
    if select_files(".txt", has_image=True):
        formats["yolo"] = partial(YoloReader, root, files)
    if not formats or labels in ("cvat", "labelme"):  # Beside a conversion, they are its source.
        if cvat_files := list(filter(is_cvat, select_files(".xml", has_image=False))):
            formats["cvat"] = partial(CvatReader, root, files, cvat_files)
        if any(map(is_labelme, select_files(".json", has_image=True))):
            other_json = {path for path in select_files(".json", False) if not is_labelme(path)}
            labelme_files = [path for path in files if path not in other_json]
            formats["labelme"] = partial(LabelmeReader, root, labelme_files)
    if not formats and any(map(is_yaml, root.iterdir())):
        formats["yolo"] = partial(YoloReader, root, files)
    if not formats and files_by_extension[".xml"]:
        formats["voc"] = partial(VocReader, root, files)  # It reports the missing images.
    return formats


def _describe_format_conflict(formats: dict[str, ReaderFactory]) -> str | None:
    annotations_by_format, summaries = [], []
    for name, create_reader in formats.items():
        try:
            splits = create_reader(raise_issue).read_all()
        except InputError as error:
            return f"contains several formats, and the {name.upper()} labels fail ({error})"
        annotations = {
            annotation.image_path: annotation for split in splits.values() for annotation in split
        }
        box_count = sum(len(annotation.class_names) for annotation in annotations.values())
        annotations_by_format.append(annotations)
        noun = "image" if len(annotations) == 1 else "images"
        summaries.append(f"{name.upper()} has {box_count} boxes in {len(annotations)} {noun}")
    first, *others = annotations_by_format
    images = (image for other in others for image in _iter_differing_images(first, other))
    if (image := next(images, None)) is None:
        return None
    return f"its formats disagree, first on {image.name}: {', '.join(summaries)}"


def _iter_differing_images(
    a: dict[Path, ImageAnnotation], b: dict[Path, ImageAnnotation]
) -> Iterator[Path]:
    for image in a | b:
        count_a, count_b = (len(side[image].boxes) if image in side else 0 for side in (a, b))
        if count_a != count_b or (count_a and not _has_same_boxes(a[image], b[image])):
            yield image


def _has_same_boxes(a: ImageAnnotation, b: ImageAnnotation) -> bool:
    is_close = np.abs(a.boxes[:, None] - b.boxes).max(axis=2) <= BOX_TOLERANCE_PIXELS
    is_close &= a.difficult[:, None] | ~b.difficult  # `a` is read, so it must not lose a flag.
    if not all(name.isdecimal() for name in b.class_names):  # YOLO's classes may have no names.
        keys_a, keys_b = (
            np.array([*map(get_class_key, annotation.class_names)]) for annotation in (a, b)
        )
        is_close &= keys_a[:, None] == keys_b
    return bool(is_close.any(axis=0).all() and is_close.any(axis=1).all())


class ConcatReader:
    """One or several datasets, read as one. With `single_class`, every box is a `ship`.

    A dataset may hold only background images, if another one has boxes.

    Args:
        val_data: The only dataset that supplies val and test images. The others then hold no
            images out.
    """

    def __init__(
        self,
        data: PathLike | Iterable[PathLike],
        single_class: bool = False,
        labels: str | None = None,
        val_data: PathLike | None = None,
    ) -> None:
        self.readers = [open_dataset(path, labels) for path in as_paths(data)]
        self.single_class = single_class
        self.labels = labels
        if not self.readers:
            raise InputError("no dataset was given")
        self.val_data = Path(val_data).resolve() if val_data else None
        self.val_readers = [open_dataset(val_data, labels)] if val_data else self.readers
        for reader in self.readers:
            reader.may_hold_out_val = self.val_data in (None, reader.root.resolve())

    @property
    def test_split(self) -> str:
        return "test" if all(reader.test_split == "test" for reader in self.val_readers) else "val"

    def read_train_and_val(self) -> tuple[list[ImageAnnotation], list[ImageAnnotation]]:
        """Return both splits. A class in val that is not in train raises `InputError`."""
        train, val = self.read("train"), self.read("val")
        classes = get_class_names(train)
        for annotation in val:
            annotation.get_ground_truth(classes)
        return train, val

    def read(self, split: str) -> list[ImageAnnotation]:
        return [item for _, annotations in self.read_by_root(split) for item in annotations]

    def read_by_root(self, split: str) -> list[tuple[Path, list[ImageAnnotation]]]:
        """Return each dataset's root with its annotations of `split`."""
        readers = self.readers if split.startswith("train") else self.val_readers
        parts = [(reader.root, reader.read(split, require_boxes=False)) for reader in readers]
        check_has_boxes([item for _, part in parts for item in part], readers[0].root, split)
        if self.single_class:
            return [(root, [item.to_single_class() for item in part]) for root, part in parts]
        return parts
