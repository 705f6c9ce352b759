"""A YOLO dataset's `data.yaml`: its class names and the images of each split."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from mmship.annotations.base import SPLIT_NAMES
from mmship.annotations.issues import IssueHandler, create_issue
from mmship.annotations.sample import normalize_class_name
from mmship.io.image import is_image
from mmship.utils.errors import InputError
from mmship.utils.fileio import read_bytes, read_lines, walk_files

MAX_YAML_MB = 1
MAX_COUNT_DIGITS = 5


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def find_yaml(directory: Path) -> Path | None:
    paths = sorted(path for path in directory.iterdir() if is_yaml(path) and path.name[0] != ".")
    paths = [path for path in paths if path.stem.lower() == "data"] or paths
    if len(paths) > 1:
        raise InputError(
            f"{directory}: contains both {paths[0].name} and {paths[1].name}; give one"
        )
    return paths[0] if paths else None


class YoloYaml:
    """A parsed `data.yaml`.

    Attributes:
        class_names: By class index. With `nc` alone, the indices are the names.
        keypoint_value_count: The number of values after each box, from `kpt_shape`.
    """

    def __init__(self, path: Path, on_issue: IssueHandler) -> None:
        self.path = path
        self._on_issue = on_issue
        self._content = _read_yaml(path)
        self.class_names = self._parse_class_names()
        match self._content.get("kpt_shape", ["0", "0"]):
            case [count, dimension_count] if _is_count(count) and _is_count(dimension_count):
                self.keypoint_value_count = int(count) * int(dimension_count)
            case _:
                raise InputError(f"{path}: kpt_shape must be two integers, such as [17, 3]")
        self._base_directories = [path.parent]
        if isinstance(declared := self._content.get("path"), str):
            base = path.parent / declared.replace("\\", "/")
            # In a copied dataset, `path` still points at the original, so the copy comes first.
            is_outside = os.path.relpath(base, path.parent).startswith(os.pardir)
            self._base_directories.insert(1 if is_outside else 0, base)

    def list_images(self) -> dict[str, list[Path]]:
        """Return the images of each split that has any."""
        splits = {}
        for key in sorted(self._content.keys() & SPLIT_NAMES.keys()):
            value = self._content[key]
            entries = value if isinstance(value, list) else [value]
            if not all(isinstance(entry, str) for entry in entries):
                raise InputError(f"{self.path}: {key} must be a path, or a list of paths")
            sources = [path for entry in entries if entry and (path := self._resolve(key, entry))]
            images = {str(image): image for path in sources for image in self._iter_images(path)}
            if images:
                splits[SPLIT_NAMES[key]] = list(images.values())
            elif sources and key != "test":
                cause = f"{key} names {sources[0]}, which has no images"
                self._on_issue(create_issue("empty", self.path, cause, is_fatal=False))
        if not splits:
            raise InputError(f"{self.path}: lists no images under train, val or test")
        return splits

    def _parse_class_names(self) -> dict[int, str]:
        names = self._content.get("names")
        if not names and _is_count(self._content.get("nc")):
            names = list(map(str, range(int(self._content["nc"]))))
        if isinstance(names, list):
            names = {str(index): name for index, name in enumerate(names)}
        if not isinstance(names, dict) or not all(
            _is_count(index) and isinstance(name, str) and name.strip()
            for index, name in names.items()
        ):
            raise InputError(f"{self.path}: names must list the classes, or nc must count them")
        return {int(index): normalize_class_name(name) for index, name in names.items()}

    def _resolve(self, key: str, entry: str) -> Path | None:
        """Return the directory or list file of a split's entry, and report if it is ambiguous."""
        # Roboflow writes ../train/images for a directory beside the YAML file.
        names = [name := entry.replace("\\", "/"), name.removeprefix("../")]
        if "roboflow" in self._content:
            names.reverse()
        paths = _find_paths(names, self._base_directories)
        path = next(paths, None)
        if not path and key != "test":  # Exports name a test split that they do not have.
            raise InputError(f"{self.path}: cannot find the {key} images, {entry!r}")
        if path and (other := next((other for other in paths if not other.samefile(path)), None)):
            cause = f"{key} matches both {path} and {other}; reading the first"
            self._on_issue(create_issue("ambiguous", self.path, cause, is_fatal=False))
        return path

    def _iter_images(self, source: Path) -> Iterator[Path]:
        """Yield the images below a directory, or those that a list file names."""
        if source.is_dir():
            yield from filter(is_image, walk_files(source))
            return
        for line_number, line in read_lines(source):
            name = line.replace("\\", "/")
            # CVAT starts each line with data/, which its export does not contain.
            names = [name, name.removeprefix("../"), name.removeprefix("data/")]
            image = next(_find_paths(names, [source.parent, *self._base_directories]), None)
            if not image:
                raise InputError(f"{source}, line {line_number}: no such image: {line[:200]!r}")
            yield image


def _find_paths(names: list[str], base_directories: list[Path]) -> Iterator[Path]:
    paths = (base / name for name in names for base in base_directories)
    return filter(os.path.exists, paths)


def _is_count(value: object) -> bool:
    return isinstance(value, str) and value.isdecimal() and len(value) <= MAX_COUNT_DIGITS


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        # BaseLoader returns only strings, so a class named `no` or `007` keeps its name.
        content = yaml.load(read_bytes(path, MAX_YAML_MB), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: broken YAML: {' '.join(str(error).split())[:200]}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: not a YOLO data file: it has no train, val or names")
    null_values = ("null", "~", "None")
    return {key.lower(): value for key, value in content.items() if value not in null_values}
