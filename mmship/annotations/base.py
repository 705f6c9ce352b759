"""Base class of the annotation readers, and split name inference."""

__lazy_modules__ = ["mmship.annotations.split"]

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from mmship.annotations.issues import (
    DatasetIssue,
    IssueHandler,
    create_issue,
    raise_issue,
    warn_once,
)
from mmship.annotations.sample import ImageAnnotation
from mmship.annotations.split import split_annotations
from mmship.utils.errors import InputError

DEFAULT_VAL_FRACTION = 0.2
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "trainval": "trainval",
    "test": "test",
}

type FilePair = tuple[Path, Path]  # (image path, label file)


class AnnotationReader(ABC):
    """Reads the splits of a dataset. Without a val split, it holds out a fixed 20% of train.

    Args:
        on_issue: Called for each issue. If it returns, the file or box is skipped.

    Attributes:
        root: The directory or file that the user passed.
        listed_classes: The class names that the dataset declares, in its own order.
    """

    FORMAT: ClassVar[str]
    listed_classes: Sequence[str] = ()

    def __init__(self, root: Path, on_issue: IssueHandler = raise_issue) -> None:
        self.root = root
        self.may_hold_out_val = True
        self._on_issue = on_issue
        self._skipped_shapes: set[tuple[str, str]] = set()
        self._annotations: dict[str, list[ImageAnnotation]] = {}

    @abstractmethod
    def _get_split_names(self) -> Iterable[str]: ...

    @abstractmethod
    def _list_pairs(self, split: str) -> list[FilePair]:
        """Return the (image, label file) pairs of a split that exists on disk."""

    @abstractmethod
    def _read_annotation(self, image: Path, label_file: Path) -> ImageAnnotation:
        """Parse one image's labels. A plain `ValueError` is attributed to `label_file`."""

    @property
    def holds_out_val(self) -> bool:
        stored_splits = set(self._get_split_names())
        return (
            self.may_hold_out_val
            and "val" not in stored_splits
            and bool(stored_splits & {"train", "trainval"})
        )

    @property
    def splits(self) -> list[str]:
        return sorted({*self._get_split_names(), *(("train", "val") if self.holds_out_val else ())})

    @property
    def test_split(self) -> str:
        return "test" if "test" in self.splits else "val"

    def read(self, split: str, require_boxes: bool = True) -> list[ImageAnnotation]:
        """Return the annotations of a split."""
        name = SPLIT_NAMES.get(split.casefold(), split.casefold())
        if name == "train" and name not in self.splits and "trainval" in self.splits:
            annotations = self.read_all()[name]
        elif name not in self.splits:
            available = ", ".join(self.splits)
            raise InputError(f"{self.root}: has no split {split!r}, only {available}")
        elif self.holds_out_val and name in ("train", "val"):
            annotations = self._held_out_splits[name]
        else:
            annotations = self._read_stored_split(name)
        if require_boxes:
            check_has_boxes(annotations, self.root, name)
        return annotations

    def read_all(self) -> dict[str, list[ImageAnnotation]]:
        """Return the train, val and test splits that exist on disk, with nothing held out."""
        stored_splits = set(self._get_split_names())
        standard_splits: tuple[str, ...] = ("train", "val", "test")
        splits = {
            name: self._read_stored_split(name) for name in standard_splits if name in stored_splits
        }
        if "train" not in stored_splits and "trainval" in stored_splits:
            val_paths = {annotation.image_path for annotation in splits.get("val", ())}
            trainval = self._read_stored_split("trainval")
            train = [item for item in trainval if item.image_path not in val_paths]
            splits = {"train": train} | splits
        return splits or {name: self._read_stored_split(name) for name in sorted(stored_splits)}

    @cached_property
    def _held_out_splits(self) -> dict[str, list[ImageAnnotation]]:
        source = "train" if "train" in self._get_split_names() else "trainval"
        return split_annotations(self._read_stored_split(source), {"val": DEFAULT_VAL_FRACTION})

    def _read_stored_split(self, split: str) -> list[ImageAnnotation]:
        if split not in self._annotations:
            self._annotations[split] = self._read_pairs(self._list_pairs(split))
        return self._annotations[split]

    def _read_pairs(self, pairs: Iterable[FilePair]) -> list[ImageAnnotation]:
        annotations = []
        for image, label_file in pairs:
            try:
                annotations.append(self._read_annotation(image, label_file))
            except InputError as error:
                source_file = image if str(error).startswith(f"{image}:") else label_file
                self._on_issue(DatasetIssue("broken", source_file, str(error)))
            except ValueError as error:
                self._on_issue(create_issue("broken", label_file, error))
        return annotations

    def _report_unmatched_files(
        self, pairs: Sequence[FilePair], unmatched_files: Sequence[Path]
    ) -> None:
        """Report label files without an image, if `pairs` also has images without a label file."""
        unlabeled_count = sum(image is label_file for image, label_file in pairs)
        if unlabeled_count and unmatched_files:
            example = min(unmatched_files)
            cause = (
                f"{len(unmatched_files)} label file(s), such as {example.name}, match no image, "
                f"while {unlabeled_count} of {len(pairs)} images have no label file and count as "
                "background; give each label file its image's name"
            )
            self._on_issue(create_issue("unpaired", example.parent, cause, is_fatal=False))

    def _report_skipped_shape(self, label_file: Path, shape_type: str, name: str) -> None:
        """Report the first shape of each type and class that has no area, such as a point."""
        if (shape_type, name) not in self._skipped_shapes:
            self._skipped_shapes.add((shape_type, name))
            cause = f"skipped each {shape_type[:40]!r} shape of class {name!r}: it gives no box"
            self._on_issue(create_issue("shape", label_file, cause, is_fatal=False))

    def _warn_of_skipped_images(self, images: Sequence[Path], reason: str) -> None:
        if images:
            cause = f"skipped {len(images)} image(s), such as {min(images).name}, that {reason}"
            warn_once(self.root.absolute(), f"{self.root}: {cause}")


def check_has_boxes(annotations: Sequence[ImageAnnotation], root: Path, split: str) -> None:
    if all(annotation.difficult.all() for annotation in annotations):
        raise InputError(f"{root}: the {split} split has no boxes in {len(annotations)} images")


def infer_split_name(path: Path, root: Path) -> str | None:
    """Return the split that a directory between `root` and `path` names, such as `train2017`."""
    for part in path.relative_to(root).parts:
        if split := SPLIT_NAMES.get(re.sub(r"[-_]?\d{4}$", "", part.lower())):
            return split
    return None


def infer_label_file_split(path: Path, root: Path) -> str | None:
    """Return the last split named in the stem of `path`, or else that of its directory."""
    words = re.findall("[a-z]+", path.stem.lower())
    split = next((SPLIT_NAMES[word] for word in words[::-1] if word in SPLIT_NAMES), None)
    return split or infer_split_name(path.parent, root.parent.parent if root == path else root)


def split_by_directory(pairs: Iterable[FilePair], root: Path) -> dict[str, list[FilePair]]:
    """Group pairs by the train, val or test directory above the image. The default is train."""
    splits: dict[str, list[FilePair]] = defaultdict(list)
    split_of_directory: dict[str, str] = {}
    for pair in pairs:
        if (directory_key := get_directory_key(pair[0])) not in split_of_directory:
            split_of_directory[directory_key] = infer_split_name(pair[0].parent, root) or "train"
        splits[split_of_directory[directory_key]].append(pair)
    return dict(splits)


def get_directory_key(path: Path) -> str:
    """Return a key for the directory of `path`, many times faster than `path.parent`."""
    return str(path).removesuffix(path.name)


def find_closest_path(
    candidates: Sequence[Path], origin: Path, directory_names: Iterable[str]
) -> Path:
    """Return the candidate with the longest common prefix with `origin`.

    Ties go to the path that contains the most of `directory_names`. A remaining tie raises.
    """
    if len(candidates) == 1:
        return candidates[0]
    name_set = set(directory_names)

    def compute_proximity(path: Path) -> tuple[int, int]:
        pairs = enumerate(zip(path.parts[:-1], origin.parts[:-1], strict=False))
        mismatch_indices = (index for index, (a, b) in pairs if a != b)
        prefix_length = next(mismatch_indices, min(len(path.parts), len(origin.parts)) - 1)
        return prefix_length, len(name_set.intersection(path.parts[:-1]))

    best, second, *_ = sorted(candidates, key=compute_proximity, reverse=True)
    if compute_proximity(best) == compute_proximity(second):
        raise InputError(f"{origin}: matches both {best} and {second}; rename or remove one")
    return best
