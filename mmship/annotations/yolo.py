"""YOLO format: one text file per image, with one row of normalized coordinates per box."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from mmship.annotations.base import (
    SPLIT_NAMES,
    AnnotationReader,
    FilePair,
    find_closest_path,
    get_directory_key,
    split_by_directory,
)
from mmship.annotations.image_index import ImageIndex
from mmship.annotations.issues import DatasetIssue, IssueHandler, create_issue, raise_issue
from mmship.annotations.sample import ImageAnnotation, ImageAnnotationBuilder, normalize_class_name
from mmship.annotations.yolo_rows import (
    IGNORE_EXTENSION,
    has_keypoints,
    iter_yolo_rows,
    parse_yolo_box,
)
from mmship.annotations.yolo_yaml import YoloYaml, find_yaml
from mmship.io.image import is_image
from mmship.utils.errors import InputError
from mmship.utils.fileio import read_lines

CLASS_NAME_FILES = ("classes.txt", "obj.names", "classes.names")
KEYPOINT_SAMPLE_FILE_COUNT = 50


class YoloReader(AnnotationReader):
    """Reads a `data.yaml`, or else `classes.txt` with Darknet's lists or split directories.

    A label file is in its image's directory, or where `labels` replaces `images` in the image's
    path. An image without one is background.
    """

    FORMAT = "yolo"

    def __init__(
        self, root: Path, files: Sequence[Path], on_issue: IssueHandler = raise_issue
    ) -> None:
        super().__init__(root, on_issue)
        self._list_directory = cache(_list_directory)
        self._has_keypoints = cache(self._detect_keypoints)
        self._nearby_files: dict[str, dict[str, Path]] = {}  # By image directory, then by name.
        self._class_names: dict[str, dict[int, str]] = {}  # By label directory.
        self._class_lists = {
            path: _read_class_list(path) for path in files if path.name.lower() in CLASS_NAME_FILES
        }
        yaml_path = root if root.is_file() else find_yaml(root)
        self._yaml = YoloYaml(yaml_path, on_issue) if yaml_path else None
        if self._yaml:
            self._declared_names = self._yaml.class_names
            self._splits = self._yaml.list_images()
        else:
            self._declared_names = next(iter(self._class_lists.values()), {})
            self._splits = self._find_splits(files)
        self.listed_classes = [name for _, name in sorted(self._declared_names.items())]

    def _get_split_names(self) -> Iterable[str]:
        return self._splits

    def _list_pairs(self, split: str) -> list[FilePair]:
        images = self._splits[split]
        pairs = [
            (
                image,
                self._find_file(image, ".txt") or self._find_file(image, IGNORE_EXTENSION) or image,
            )
            for image in images
        ]
        if any(image is label_file for image, label_file in pairs):
            unmatched_files = [
                path
                for key in set(map(get_directory_key, images))
                for path in _find_unmatched_files(self._nearby_files[key])
            ]
            self._report_unmatched_files(pairs, unmatched_files)
        return pairs

    def _find_splits(self, files: Sequence[Path]) -> dict[str, list[Path]]:
        """Read lists such as `valid.txt`. A split without one consists of its directories."""
        images = list(filter(is_image, files))
        splits = self._read_split_lists(_find_split_lists(files, images), images)
        listed = {str(image) for split in splits.values() for image in split}
        unlisted = [(image, image) for image in images if str(image) not in listed]
        skipped = []
        for name, pairs in split_by_directory(unlisted, self.root).items():
            if name in splits or (name == "train" and "trainval" in splits):
                skipped += [image for image, _ in pairs]
            else:
                splits[name] = [image for image, _ in pairs]
        self._warn_of_skipped_images(skipped, "are in no split's list")
        return splits

    def _read_split_lists(
        self, list_files: Sequence[Path], images: Sequence[Path]
    ) -> dict[str, list[Path]]:
        index = ImageIndex(images if list_files else ())
        splits: dict[str, dict[str, Path]] = {}
        for path in list_files:
            split = SPLIT_NAMES[path.stem.lower()]
            if not (lines := read_lines(path)):
                self._on_issue(create_issue("empty", path, "lists no images", is_fatal=False))
            for _, line in lines:
                try:
                    image = index.find_image(line, path, split)
                except InputError as error:
                    self._on_issue(DatasetIssue("unpaired", path, str(error)))
                else:
                    splits.setdefault(split, {})[str(image)] = image
        return {name: list(split.values()) for name, split in splits.items()}

    def _find_file(self, image: Path, extension: str) -> Path | None:
        if (key := get_directory_key(image)) not in self._nearby_files:
            self._nearby_files[key] = self._list_nearby_files(image.parent)
        return self._nearby_files[key].get(f"{image.stem}{extension}".casefold())

    def _list_nearby_files(self, image_directory: Path) -> dict[str, Path]:
        """Return the files of an image directory and of its `labels` counterparts."""
        files = self._list_directory(image_directory)
        for directory in (*reversed(image_directory.parents), image_directory):
            if directory.name.lower() != "images":
                continue
            if labels := self._list_directory(directory.parent).get("labels"):
                files = files | self._list_directory(
                    labels / image_directory.relative_to(directory)
                )
        return files

    def _get_class_names(self, label_file: Path) -> dict[int, str]:
        """Return the class names for `label_file`. Labeling tools write one list per directory."""
        names = self._declared_names
        if self._yaml:
            siblings = self._list_directory(label_file.parent)
            for path in map(siblings.__getitem__, siblings.keys() & CLASS_NAME_FILES):
                local_names = _read_class_list(path)
                if local_names != names and set(local_names.values()) == set(names.values()):
                    cause = f"class order differs from {self._yaml.path}; remove one"
                    raise InputError(f"{path}: {cause}")
        elif any(other != names for other in self._class_lists.values()):
            path = find_closest_path([*self._class_lists], label_file, label_file.parent.parts)
            return self._class_lists[path]
        return names

    def _detect_keypoints(self, label_directory: Path) -> bool:
        paths = sorted(filter(_is_label_file, self._list_directory(label_directory).values()))
        rows: list[list[float]] = []
        for path in paths[:: len(paths) // KEYPOINT_SAMPLE_FILE_COUNT + 1]:
            with suppress(InputError):  # Reported when its image is read.
                rows += [row[1:] for _, row in iter_yolo_rows(path)]
        return has_keypoints(rows)

    def _read_annotation(self, image: Path, label_file: Path) -> ImageAnnotation:
        builder = ImageAnnotationBuilder(image)
        for extension in (".txt", IGNORE_EXTENSION):
            if path := self._find_file(image, extension):
                self._add_rows(builder, path, is_ignored=extension == IGNORE_EXTENSION)
        return builder.finish(label_file)

    def _add_rows(self, builder: ImageAnnotationBuilder, path: Path, is_ignored: bool) -> None:
        if (key := get_directory_key(path)) not in self._class_names:
            self._class_names[key] = self._get_class_names(path)
        keypoint_value_count = self._yaml.keypoint_value_count if self._yaml else 0
        for line_number, (label, *values) in iter_yolo_rows(path):
            try:
                if (
                    len(values) > 5
                    and not keypoint_value_count
                    and self._has_keypoints(path.parent)
                ):
                    raise ValueError("has keypoints after the box; give kpt_shape in data.yaml")
                name = _get_class_name(label, self._class_names[key])
                box = parse_yolo_box(values, builder.canvas_size, keypoint_value_count)
                builder.add(name, box, is_ignored)
            except ValueError as error:
                self._on_issue(create_issue("box", path, error, f", line {line_number}"))


def is_metadata_file(path: Path) -> bool:
    """Return whether a file describes the whole dataset, and so has no image."""
    name, is_split_list = path.name.lower(), path.stem.lower() in SPLIT_NAMES
    return is_split_list or name in CLASS_NAME_FILES or name.startswith(("readme", "licen"))


def _is_label_file(path: Path) -> bool:
    has_extension = path.suffix.lower() in (".txt", IGNORE_EXTENSION)
    return has_extension and path.name[0] != "." and not is_metadata_file(path)


def _find_unmatched_files(files: dict[str, Path]) -> list[Path]:
    image_stems = {path.stem.casefold() for path in files.values() if is_image(path)}
    label_files = filter(_is_label_file, files.values())
    return [path for path in label_files if path.stem.casefold() not in image_stems]


def _find_split_lists(files: Sequence[Path], images: Sequence[Path]) -> list[Path]:
    """Return the topmost files named like `train.txt`, unless they are an image's labels."""
    names = {f"{split}.txt" for split in SPLIT_NAMES}
    if not (paths := [path for path in files if path.name.lower() in names]):
        return []
    image_stems = {image.stem.lower() for image in images}
    other_tasks = ("action", "layout", "segmentation")  # In VOC's ImageSets.
    paths = [
        path
        for path in paths
        if path.stem.lower() not in image_stems and path.parent.name.lower() not in other_tasks
    ]
    return [path for path in paths if len(path.parts) == min(len(other.parts) for other in paths)]


def _get_class_name(label: float, names: dict[int, str]) -> str:
    if not label.is_integer() or label < 0 or (names and label not in names):
        expected = f"one of the {len(names)} named" if names else "a class index"
        raise ValueError(f"class {label:g} is not {expected}")
    return names.get(int(label)) or f"{label:g}"


def _list_directory(directory: Path) -> dict[str, Path]:
    paths = directory.iterdir() if directory.is_dir() else ()
    return {path.name.casefold(): path for path in paths}


def _read_class_list(path: Path) -> dict[int, str]:
    return dict(enumerate(normalize_class_name(line) for _, line in read_lines(path)))
