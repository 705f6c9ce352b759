"""Discovery of labeled sequences in OTB and MOTChallenge layouts."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmship.io.input_discovery import is_video
from mmship.io.mot_challenge import BoxTable, read_ground_truth
from mmship.io.otb import read_boxes
from mmship.structures.bbox import Array
from mmship.utils.errors import InputError
from mmship.utils.fileio import PathLike, get_natural_sort_key, walk_files


@dataclass(frozen=True, slots=True)
class SOTSequence:
    name: str
    source: Path  # A video file, or a directory of frames.
    ground_truth: Array  # (frames, 4): x, y, width, height


@dataclass(frozen=True, slots=True)
class MOTSequence:
    name: str
    source: Path
    ground_truth: BoxTable


def find_sot_sequences(root: PathLike) -> list[SOTSequence]:
    """Return a sequence for each `groundtruth_rect*.txt` below `root`."""
    sequences = []
    for path, source in _iter_label_files(root, "groundtruth_rect*.txt"):
        ground_truth = read_boxes(path)
        if np.isnan(ground_truth[0]).any():
            raise InputError(f"{path}: the first frame has no box to start from")
        name = path.parent.resolve().name + path.stem[len("groundtruth_rect") :]
        sequences.append(SOTSequence(name, source, ground_truth))
    return sequences


def find_mot_sequences(root: PathLike) -> list[MOTSequence]:
    sources = _iter_label_files(root, "gt.txt")
    return [MOTSequence(str(source), source, read_ground_truth(path)) for path, source in sources]


def _iter_label_files(root: PathLike, pattern: str) -> Iterator[tuple[Path, Path]]:
    paths = [path for path in walk_files(Path(root)) if path.match(pattern, case_sensitive=False)]
    if not paths:
        raise InputError(f"{root}: contains no {pattern}")
    for path in sorted(paths, key=get_natural_sort_key):
        directory = path.parent.parent if path.parent.name == "gt" else path.parent
        videos = [file for file in directory.iterdir() if is_video(file)]
        if len(videos) > 1:
            raise InputError(f"{path}: its directory has {len(videos)} videos; expected one")
        yield path, videos[0] if videos else directory
