"""Expands files and directories into a list of image and video inputs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from mmship.io.image import is_image, read_image_size
from mmship.io.urls import create_missing_source_error, is_remote_source, redact_url, resolve_source
from mmship.utils.errors import InputError
from mmship.utils.fileio import PathLike, get_natural_sort_key, walk_files

VIDEO_EXTENSIONS = (
    ".mp4",
    ".avi",
    ".mkv",
    ".mov",
    ".webm",
    ".m4v",
    ".mpg",
    ".mpeg",
    ".ts",
    ".mts",
    ".wmv",
    ".flv",
)


@dataclass(frozen=True, slots=True)
class InputSource:
    location: str  # A file path, a stream URL or a camera index.
    is_video: bool
    output_name: Path  # The annotated copy's relative path, unique among the sources.


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_EXTENSIONS


def find_sources(inputs: PathLike | int | Iterable[PathLike | int]) -> list[InputSource]:
    """Return each file once, in argument order, and within a directory in natural order."""
    entries = inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]
    locations = list(map(resolve_source, entries))
    if remote := next(filter(is_remote_source, locations), None):
        if len(locations) > 1:
            raise InputError(f"{redact_url(remote)}: a stream or camera must be the only source")
        return [InputSource(remote, True, Path("video.mp4"))]
    sources: dict[Path, InputSource] = {}
    suffix_counters: dict[str, Iterator[int]] = {}
    for location in locations:
        entry = Path(location)
        for path in _list_files(location):
            if path in sources:
                continue
            video = not is_image(path) and (is_video(path) or not _is_readable_image(path))
            name = path.relative_to(entry if entry.is_dir() else entry.parent)
            if not is_image(name):
                name = name.with_suffix(".mp4") if video else name.with_name(f"{name.name}.jpg")
            base_name = name
            while (key := str(name).casefold()) in suffix_counters:
                suffix = next(suffix_counters[str(base_name).casefold()])
                name = base_name.with_stem(f"{base_name.stem}-{suffix}")
            suffix_counters[key] = count(2)
            sources[path] = InputSource(str(path), video, name)
    if not sources:
        raise InputError("no images or videos were given")
    return list(sources.values())


def _list_files(location: str) -> list[Path]:
    if not (entry := Path(location)).exists():
        raise create_missing_source_error(location)
    if not entry.is_dir():
        return [entry]
    paths = [path for path in walk_files(entry) if is_image(path) or is_video(path)]
    if not paths:
        raise InputError(f"{entry}: contains no images or videos")
    return sorted(paths, key=get_natural_sort_key)


def _is_readable_image(path: Path) -> bool:
    try:
        return bool(read_image_size(path))
    except InputError:
        return False
