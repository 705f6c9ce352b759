"""`mmship data`: check, split or convert a dataset. The input is never modified."""

__lazy_modules__ = [
    "mmship.annotations.split",
    "mmship.annotations.validation",
    "mmship.visualization.dataset_plots",
]

import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmship.annotations.base import DEFAULT_VAL_FRACTION, AnnotationReader
from mmship.annotations.issues import DatasetIssue
from mmship.annotations.loader import open_dataset
from mmship.annotations.sample import ImageAnnotation, get_class_key, get_class_names
from mmship.annotations.split import split_annotations
from mmship.annotations.validation import (
    find_class_issues,
    find_empty_splits,
    find_split_leakage,
    find_unused_files,
)
from mmship.annotations.writer import write_dataset
from mmship.utils.constants import LABEL_FORMATS
from mmship.utils.errors import InputError
from mmship.utils.fileio import PathLike, write_json
from mmship.utils.logging import logger
from mmship.utils.output_directory import create_output_directory, lock_output_directories
from mmship.utils.validation import check_range, check_seed
from mmship.visualization.dataset_plots import draw_contact_sheet, plot_box_sizes, plot_classes

CHECK_FILE = "check.json"
CLASSES_PLOT_FILE = "classes.png"
SIZES_PLOT_FILE = "sizes.png"
CONTACT_SHEET_FILE = "photos.jpg"
RESULT_FILES = (CHECK_FILE, CLASSES_PLOT_FILE, SIZES_PLOT_FILE, CONTACT_SHEET_FILE)


@dataclass(frozen=True, slots=True)
class DataReport:
    """A dataset's statistics and issues.

    Attributes:
        splits: The image count of each split.
        classes: The box count of each class, without the `ignored` boxes.
        background: The number of images without any box.
    """

    format: str
    splits: dict[str, int]
    images: int
    classes: dict[str, int]
    ignored: int
    background: int
    problems: list[DatasetIssue]
    folder: Path

    def as_dict(self) -> dict[str, Any]:
        return {
            "format": self.format,
            "images": self.images,
            "boxes": sum(self.classes.values()),
            "ignored": self.ignored,
            "background": self.background,
            "splits": self.splits,
            "classes": self.classes,
            "problems": [
                {"kind": issue.kind, "file": str(issue.file), "message": issue.message}
                for issue in self.problems
            ],
        }


@lock_output_directories
def check_data(
    data: PathLike,
    out: PathLike | None = None,
    *,
    labels: str | None = None,
    draw: bool = True,
    overwrite: bool = False,
) -> DataReport:
    """List every issue of a dataset. The counts cover the readable images and boxes."""
    issues: list[DatasetIssue] = []
    dataset = open_dataset(data, labels, issues.append)
    splits = dataset.read_all()
    annotations = _deduplicate_images(splits)
    if not annotations:
        raise InputError(issues[0].message if issues else f"{data}: contains no images")
    output_directory = create_output_directory(out, "data-check", RESULT_FILES, overwrite=overwrite)
    issues += find_unused_files(annotations, {issue.file for issue in issues})
    issues += find_empty_splits(splits, dataset.root)
    issues += find_class_issues(splits)
    issues += list(find_split_leakage(splits, issues.append))
    report = _build_report(dataset.FORMAT, splits, output_directory, list(dict.fromkeys(issues)))
    write_json(output_directory / CHECK_FILE, report.as_dict())
    if draw:
        classes = get_class_names(annotations)
        plot_classes(
            output_directory / CLASSES_PLOT_FILE,
            {n: _count_boxes(split, classes) for n, split in splits.items()},
        )
        if classes:
            plot_box_sizes(output_directory / SIZES_PLOT_FILE, splits)
        broken_files = {issue.file for issue in issues if issue.kind == "broken"}
        if readable := [
            annotation for annotation in annotations if annotation.image_path not in broken_files
        ]:
            draw_contact_sheet(output_directory / CONTACT_SHEET_FILE, readable, classes)
    return report


@lock_output_directories
def split_data(
    data: PathLike,
    out: PathLike | None = None,
    *,
    val: float | None = None,
    test: float | None = None,
    to: str | None = None,
    labels: str | None = None,
    seed: int = 0,
) -> DataReport:
    """Copy a dataset with new splits that keep adjacent frames and near-duplicates together.

    Args:
        val: The fraction of images for val. Defaults to the current fraction, or else 0.2.
        test: The fraction of images for test. Defaults to the current fraction, or else 0.
        to: The output format. Defaults to the input's, or to "coco" for CVAT and labelme.
    """
    check_seed(seed)
    check_range("val", val, 0, 0.9)
    check_range("test", test, 0, 0.9)
    dataset = open_dataset(data, labels)
    stored_splits = dataset.read_all()
    annotations = _deduplicate_images(stored_splits)
    current_fractions = {
        name: len(split) / len(annotations)
        for name, split in stored_splits.items()
        if "train" in stored_splits
    }
    fractions = {
        "val": current_fractions.get("val", DEFAULT_VAL_FRACTION) if val is None else val,
        "test": current_fractions.get("test", 0) if test is None else test,
    }
    if sum(fractions.values()) >= 1:
        raise InputError(
            "val {val:.2g} and test {test:.2g}: leave no images for train".format(**fractions)
        )
    splits = split_annotations(annotations, fractions, seed)
    if empty := [name for name, split in splits.items() if not split]:
        raise InputError(
            f"{data}: its {len(annotations)} images are too few for a {empty[0]} split"
        )
    to = to or (dataset.FORMAT if dataset.FORMAT in LABEL_FORMATS else "coco")
    return _copy_dataset(dataset, splits, to, out, "data-split")


@lock_output_directories
def convert_data(
    data: PathLike, out: PathLike | None = None, *, to: str, labels: str | None = None
) -> DataReport:
    """Copy a dataset with its splits into the format `to`: "voc", "coco" or "yolo"."""
    dataset = open_dataset(data, labels)
    return _copy_dataset(dataset, dataset.read_all(), to, out, "data-convert")


def _copy_dataset(
    dataset: AnnotationReader,
    splits: Mapping[str, Sequence[ImageAnnotation]],
    to: str,
    out: PathLike | None,
    job_name: str,
) -> DataReport:
    if to not in LABEL_FORMATS:
        raise InputError(f"to {to!r}: expected one of {', '.join(LABEL_FORMATS)}")
    dataset_directory = dataset.root if dataset.root.is_dir() else dataset.root.parent
    if out and Path(out).resolve().is_relative_to(dataset_directory.resolve()):
        raise InputError(f"{out}: is inside the dataset {dataset_directory}; change --out")
    annotations = _deduplicate_images(splits)
    class_names = get_class_names(annotations, include_ignored=True)
    if not dataset.listed_classes and all(map(str.isdecimal, class_names)):  # Unnamed YOLO classes.
        class_names = tuple(sorted(class_names, key=int))
    classes = list(
        {get_class_key(name): name for name in (*dataset.listed_classes, *class_names)}.values()
    )
    if to == "yolo" and (ignored_count := _count_ignored_boxes(annotations)):
        logger.info(
            "%d ignored box(es) go to .ignore files, which other YOLO tools do not read",
            ignored_count,
        )
    output_directory = create_output_directory(out, job_name, ())
    if any(output_directory.glob("[!.]*")):
        raise InputError(f"{output_directory}: is not empty; a dataset needs its own directory")
    # A hidden staging directory, so that an interrupted run leaves no partial dataset.
    with tempfile.TemporaryDirectory(prefix=".", dir=output_directory) as staging_directory:
        write_dataset(Path(staging_directory), splits, classes, to)
        for path in Path(staging_directory).iterdir():
            path.rename(output_directory / path.name)
    return _build_report(to, splits, output_directory, [])


def _deduplicate_images(splits: Mapping[str, Sequence[ImageAnnotation]]) -> list[ImageAnnotation]:
    return list(
        {str(item.image_path): item for split in splits.values() for item in split}.values()
    )


def _count_ignored_boxes(annotations: Sequence[ImageAnnotation]) -> int:
    return sum(int(annotation.difficult.sum()) for annotation in annotations)


def _count_boxes(annotations: Sequence[ImageAnnotation], classes: Sequence[str]) -> Counter[str]:
    spelling = {get_class_key(name): name for name in classes}
    names = (name for annotation in annotations for name in annotation.target_names)
    return Counter(spelling[get_class_key(name)] for name in names)


def _build_report(
    label_format: str,
    splits: Mapping[str, Sequence[ImageAnnotation]],
    output_directory: Path,
    issues: list[DatasetIssue],
) -> DataReport:
    annotations = _deduplicate_images(splits)
    classes = dict(sorted(_count_boxes(annotations, get_class_names(annotations)).items()))
    return DataReport(
        format=label_format,
        splits={name: len(split) for name, split in splits.items()},
        images=len(annotations),
        classes=classes,
        ignored=_count_ignored_boxes(annotations),
        background=sum(not annotation.class_names for annotation in annotations),
        problems=issues,
        folder=output_directory,
    )
