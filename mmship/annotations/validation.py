"""Dataset-level checks, for issues that no single file shows."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import combinations
from pathlib import Path

from mmship.annotations.base import check_has_boxes, get_directory_key
from mmship.annotations.duplicates import find_near_duplicates, load_thumbnails
from mmship.annotations.issues import DatasetIssue, IssueHandler, create_issue
from mmship.annotations.sample import ImageAnnotation, get_class_key
from mmship.annotations.yolo import is_metadata_file
from mmship.annotations.yolo_rows import IGNORE_EXTENSION
from mmship.io.image import is_image
from mmship.utils.errors import InputError

MAX_COMPARED_NAMES = 2000

type Splits = Mapping[str, Sequence[ImageAnnotation]]


def find_unused_files(
    annotations: Sequence[ImageAnnotation], reported: set[Path]
) -> Iterator[DatasetIssue]:
    """Yield an issue for each image or label file in the dataset's directories that is unused."""
    used_paths = [
        path
        for annotation in annotations
        for path in (annotation.image_path, annotation.label_file)
    ]
    extensions = {path.suffix.lower() for path in used_paths[1::2]} & {".xml", ".txt"}
    image_stems = {path.stem.casefold() for path in used_paths[::2]}
    used_names = set(map(str, used_paths))
    # Do not report a pair twice if one of its files could not be read.
    reported_stems = {path.stem.casefold() for path in reported}
    for sample in {get_directory_key(path): path for path in used_paths}.values():
        for path in sorted(sample.parent.iterdir(), key=str):
            if (
                str(path) in used_names
                or path.name[0] == "."
                or path.stem.casefold() in reported_stems
            ):
                continue
            if is_image(path):
                yield create_issue("unpaired", path, "skipped: it has no labels, or is in no split")
            elif (path.suffix.lower() in extensions and not is_metadata_file(path)) or (
                path.suffix.lower() == IGNORE_EXTENSION and path.stem.casefold() not in image_stems
            ):
                yield create_issue("unpaired", path, "skipped: it has no image, or is in no split")
    for annotation in annotations:
        if annotation.label_file == annotation.image_path:
            yield create_issue(
                "unpaired", annotation.image_path, "has no label file, so it counts as background"
            )


def find_empty_splits(splits: Splits, root: Path) -> Iterator[DatasetIssue]:
    """Yield an issue for each split that has no box to train or evaluate on."""
    for name, annotations in splits.items():
        try:
            check_has_boxes(annotations, root, name)
        except InputError as error:
            yield DatasetIssue("empty", root, str(error))


def find_class_issues(splits: Splits) -> Iterator[DatasetIssue]:
    """Yield an issue for each pair of similar class names, and each class missing from train."""
    annotations = [annotation for split in splits.values() for annotation in split]
    example_files = {
        name: item.label_file for item in annotations[::-1] for name in item.target_names
    }
    counts = Counter(name for annotation in annotations for name in annotation.target_names)
    names_by_key: dict[str, str] = {}
    for name, _ in counts.most_common(MAX_COMPARED_NAMES):
        key = re.sub(r"[\W_]", "", get_class_key(name)) or name
        digits = re.findall(r"\d+", key)  # "type 1" and "type 2" are distinct classes.
        close_keys = get_close_matches(key, names_by_key, cutoff=0.8)
        if similar_names := [
            names_by_key[k] for k in close_keys if re.findall(r"\d+", k) == digits
        ]:
            is_merged = get_class_key(name) == get_class_key(similar_names[0])
            cause = f"class {name!r} is similar to {similar_names[0]!r}; they count as "
            yield create_issue(
                "class", example_files[name], cause + ("one" if is_merged else "two")
            )
        names_by_key.setdefault(key, name)
    if "train" in splits:
        train_classes = {
            get_class_key(name)
            for annotation in splits["train"]
            for name in annotation.target_names
        }
        for name in (name for name in counts if get_class_key(name) not in train_classes):
            yield create_issue(
                "class", example_files[name], f"class {name!r} is not in the train split"
            )


def find_split_leakage(splits: Splits, on_issue: IssueHandler) -> Iterator[DatasetIssue]:
    """Yield images with a near-duplicate in another split. Corrupt images go to `on_issue`."""
    thumbnails = {
        name: load_thumbnails([item.image_path for item in split], on_issue)
        for name, split in splits.items()
    }
    for earlier, later in combinations(splits, 2):
        pairs = sorted(
            find_near_duplicates(thumbnails[later], thumbnails[earlier]), key=lambda pair: -pair[2]
        )
        closest = {index: splits[earlier][other].image_path for index, other, _ in pairs}
        for index, other_path in sorted(closest.items()):
            cause = f"is in {later}, and a near-duplicate of {other_path} in {earlier}"
            yield create_issue("duplicate", splits[later][index].image_path, cause)
