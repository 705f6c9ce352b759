"""Per-frame boxes in MOTChallenge text files and in `detections.jsonl`."""

import configparser
import json
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmship.io.delimited_text import iter_numeric_rows
from mmship.structures.bbox import Array, get_box_sizes, xywh_to_xyxy
from mmship.structures.instances import Detections, Tracks
from mmship.utils.errors import InputError
from mmship.utils.fileio import read_lines

MAX_FILE_MB = 256
_EXPECTED_COLUMNS = "frame, id, x, y, width, height, score"
_CORNER_NAMES = {"x2", "y2", "xmax", "ymax", "right", "bottom", "cx", "cy"}


@dataclass(frozen=True, slots=True)
class BoxTable:
    """Rows of frame, id, x1, y1, x2, y2, score and label, sorted by frame."""

    rows: Array
    classes: tuple[str, ...] = ("ship",)

    @property
    def last_frame(self) -> int:
        return int(self.rows[:, 0].max(initial=0))

    def get_detections(self, frame: int) -> Detections:
        rows = self._get_rows(frame)
        return Detections(rows[:, 2:6], rows[:, 7].astype(int), rows[:, 6])

    def get_ground_truth(self, frame: int) -> Tracks:
        """Return the frame's tracks, except rows with 0 in column 7 and duplicate ids."""
        rows = self._get_rows(frame)
        rows = rows[rows[:, 6] != 0]
        ids, first = np.unique(rows[:, 1].astype(int), return_index=True)
        return Tracks(ids, rows[first, 2:6], np.zeros_like(ids), rows[first, 6])

    def get_unscored(self, frame: int) -> Tracks:
        """Return the frame's rows with 0 in column 7. `labels` are MOTChallenge class ids."""
        rows = self._get_rows(frame)
        rows = rows[rows[:, 6] == 0]
        return Tracks(rows[:, 1].astype(int), rows[:, 2:6], rows[:, 7].astype(int), rows[:, 6])

    def scale_boxes(self, scale: tuple[float, float]) -> "BoxTable":
        """Return a copy whose boxes are multiplied by the (x, y) factors `scale`."""
        return BoxTable(np.asfortranarray(self.rows * [1, 1, *scale, *scale, 1, 1]), self.classes)

    def _get_rows(self, frame: int) -> Array:
        start, end = np.searchsorted(self.rows[:, 0], [frame, frame + 1])
        return self.rows[start:end]


def read_detections(path: Path) -> BoxTable:
    table = _read_jsonl(path) if path.suffix.lower() == ".jsonl" else _read_mot(path)
    scores = table.rows[:, 6]
    if (scores == -1).all():  # MOTChallenge's value for an unused column.
        scores[:] = 1
    if len(invalid := scores[(scores < 0) | (scores > 1)]):
        raise InputError(f"{path}: scores must be from 0 to 1, and one is {invalid[0]:g}")
    return table


def read_ground_truth(path: Path, to_image_origin: bool = True) -> BoxTable:
    """Read ground-truth tracks.

    Args:
        to_image_origin: Subtract 1 from the boxes of a MOTChallenge sequence, which are 1-based.
            That is a file in `gt/`, next to `seqinfo.ini`.
    """
    table = _read_mot(path, has_classes=True)
    directory = path.absolute().parent
    if to_image_origin and directory.name == "gt" and directory.with_name("seqinfo.ini").is_file():
        table.rows[:, 2:6] -= 1
    scored = table.rows[table.rows[:, 6] != 0]
    if not len(scored) or (scored[:, 1] < 0).any():
        raise InputError(
            f"{path}: ground truth needs rows with a nonzero column 7, each with a track id"
        )
    return table


def read_sequence_fps(path: Path) -> float | None:
    """Return the `frameRate` of a MOTChallenge `seqinfo.ini`, or None if it has none."""
    parser = configparser.ConfigParser(strict=False, interpolation=None)
    try:
        parser.read_file(line for _, line in read_lines(path, 1))
        return parser.getfloat("Sequence", "frameRate", fallback=None)
    except (configparser.Error, ValueError) as error:
        raise InputError(f"{path}: expected a numeric frameRate in [Sequence]") from error


def format_tracks(frame: int, tracks: Tracks) -> Iterator[list[object]]:
    boxes = np.hstack([tracks.boxes[:, :2], get_box_sizes(tracks.boxes)]).tolist()
    ids, scores = tracks.ids.tolist(), tracks.scores.tolist()
    for track_id, box, score in zip(ids, boxes, scores, strict=True):
        yield [frame, track_id, *(round(value, 2) for value in box), round(score, 3), -1, -1, -1]


def _read_mot(path: Path, has_classes: bool = False) -> BoxTable:
    values = array("d")
    for line_number, row in iter_numeric_rows(
        path, _EXPECTED_COLUMNS, _CORNER_NAMES.isdisjoint, MAX_FILE_MB
    ):
        if not 6 <= len(row) <= 10:
            raise InputError(
                f"{path}, line {line_number}: expected {_EXPECTED_COLUMNS}, not {len(row)} values"
            )
        label = row[7] if has_classes and len(row) in (8, 9) else 0  # With 10, it is a world x.
        values.extend([*[*row, 1][:7], label, line_number])
    rows = np.reshape(values, (-1, 9))
    rows[:, 2:6] = xywh_to_xyxy(rows[:, 2:6])
    return BoxTable(_validate_rows(path, rows))


def _read_jsonl(path: Path) -> BoxTable:
    values, sources, classes = array("d"), set(), dict[str, int]()
    for line_number, line in read_lines(path, MAX_FILE_MB):
        try:
            content = json.loads(line)
            sources.add(content.get("source"))
            for detection in content["ships"]:
                x1, y1, x2, y2 = detection["box"]
                label = classes.setdefault(str(detection["class"]), len(classes))
                values.extend(
                    [content["frame"], -1, x1, y1, x2, y2, detection["score"], label, line_number]
                )
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{path}, line {line_number}: not a detections.jsonl record"
            ) from error
    if len(sources) > 1:
        raise InputError(f"{path}: contains {len(sources)} sources; run detect on one video")
    return BoxTable(_validate_rows(path, np.reshape(values, (-1, 9))), tuple(classes) or ("ship",))


def _validate_rows(path: Path, rows: Array) -> Array:
    """Validate (N, 9) rows, whose last column is the line number, and sort them by frame."""
    for cause, is_invalid in {
        "a value is not a finite number": ~np.isfinite(rows).all(axis=1),
        "frame must be an integer from 1": (rows[:, 0] < 1) | (rows[:, 0] % 1 != 0),
        "the box has a negative width or height": (get_box_sizes(rows[:, 2:6]) < 0).any(axis=1),
    }.items():
        if is_invalid.any():
            raise InputError(f"{path}, line {rows[is_invalid.argmax(), 8]:.0f}: {cause}")
    return np.asfortranarray(rows[rows[:, 0].argsort(kind="stable"), :8])  # For searchsorted.
