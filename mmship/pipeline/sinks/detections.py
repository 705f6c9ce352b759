"""`detections.jsonl` of `mmship detect`."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from mmship.io.row_writer import RowWriter
from mmship.io.video.frame import Frame
from mmship.structures.instances import Detections

DETECTIONS_FILE = "detections.jsonl"


@dataclass(frozen=True, slots=True)
class DetectionResult:
    source_name: str
    detections: Detections
    frame: Frame | None = None  # None for a still image.
    timestamp: str | None = None  # ISO 8601, for a live source.


class DetectionFileSink:
    """Opens the file for the first result, so a run with none preserves an existing file."""

    def __init__(self, directory: Path, classes: Sequence[str]) -> None:
        self._path, self._classes = directory / DETECTIONS_FILE, classes
        self._stack = ExitStack()
        self._writer: RowWriter | None = None
        self.image_count = self.frame_count = self.box_count = 0

    def write(self, result: DetectionResult) -> None:
        detections = result.detections
        columns = detections.labels, detections.scores.tolist(), detections.boxes.round(2).tolist()
        ships = [
            {"class": self._classes[label], "score": round(score, 5), "box": box}
            for label, score, box in zip(*columns, strict=True)
        ]
        record = {
            "source": result.source_name,
            "frame": result.frame.number if result.frame else 1,
            **({"time": result.timestamp} if result.timestamp else {}),
            "ships": ships,
        }
        self._writer = self._writer or self._stack.enter_context(RowWriter(self._path))
        self._writer.write(json.dumps(record) + "\n")
        self.image_count += result.frame is None
        self.frame_count += result.frame is not None
        self.box_count += len(ships)

    def close(self) -> None:
        self._stack.close()
