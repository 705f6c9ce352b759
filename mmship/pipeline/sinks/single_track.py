"""The row files, summary and plots of `mmship follow`."""

__lazy_modules__ = ["mmship.visualization.plots"]

from array import array
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmship.evaluation.functional.sot import compute_center_errors, evaluate_sot
from mmship.io.otb import format_box
from mmship.io.row_writer import RowWriter
from mmship.io.video.base import VideoSource
from mmship.io.video.frame import Frame
from mmship.pipeline.sinks.source_status import summarize_source
from mmship.structures.bbox import Array
from mmship.tracking.sot.base import TrackState
from mmship.tracking.sot.tracker import SOTResult
from mmship.visualization.plots import plot_center_errors, plot_quality

BOXES_FILE = "boxes.txt"
TABLE_FILE = "follow.csv"
QUALITY_PLOT_FILE = "quality.png"
DISTANCE_PLOT_FILE = "distance.png"
FOLLOW_FILES = (BOXES_FILE, TABLE_FILE, QUALITY_PLOT_FILE, DISTANCE_PLOT_FILE)
TABLE_COLUMNS = "frame,time,x,y,w,h,quality,state"


@dataclass(frozen=True, slots=True)
class FollowResult:
    frame: Frame
    estimate: SOTResult
    tracker_seconds: float  # The time spent in the tracker for this frame.


class FollowFileSink:
    """Writes `boxes.txt` and `follow.csv`."""

    def __init__(self, directory: Path, source: VideoSource) -> None:
        self._source, self._frame_number, self._stored_box = source, 0, ""
        with ExitStack() as stack:
            self._boxes = stack.enter_context(RowWriter(directory / BOXES_FILE))
            self._table = stack.enter_context(RowWriter(directory / TABLE_FILE, TABLE_COLUMNS))
            self._stack = stack.pop_all()

    def write(self, result: FollowResult) -> None:
        frame, estimate = result.frame, result.estimate
        # Line N of `boxes.txt` is frame N, so an unreadable frame repeats the last box.
        stored_box = format_box(np.divide(estimate.box, self._source.display_scale * 2).tolist())
        skipped_lines = f"{self._stored_box or stored_box}\n" * (
            frame.number - self._frame_number - 1
        )
        self._boxes.write(f"{skipped_lines}{stored_box}\n")
        self._frame_number, self._stored_box = frame.number, stored_box
        box, timestamp = format_box(estimate.box), self._source.format_timestamp(frame.time)
        self._table.write(
            f"{frame.number},{timestamp},{box},{estimate.quality:.3f},{estimate.state}\n"
        )

    def close(self) -> None:
        self._stack.close()


class FollowSummarySink:
    """Accumulates the statistics of a run. With `plot_directory` None, it draws no plots."""

    def __init__(self, source: VideoSource, tracker_name: str, plot_directory: Path | None) -> None:
        self._source, self._tracker_name = source, tracker_name
        self._plot_directory = plot_directory
        self._tracker_seconds = 0.0
        self._state_counts = Counter[TrackState]()
        self._values = array("d")  # Rows of x, y, width, height, quality and not-tracked flag.

    def write(self, result: FollowResult) -> None:
        estimate = result.estimate
        self._tracker_seconds += result.tracker_seconds
        self._state_counts[estimate.state] += 1
        if not self._source.live:  # Memory would grow without bound.
            is_untracked = estimate.state is not TrackState.TRACKED
            row = array("d", [*estimate.box, estimate.quality, is_untracked])
            skipped_count = result.frame.number - 1 - len(self._values) // len(row)
            self._values += (self._values[-len(row) :] or row) * skipped_count + row

    def close(self) -> None:
        pass

    def summarize_run(self, gt_boxes: Array | None) -> dict[str, Any]:
        """Draw the plots, and return the content of `summary.json`."""
        table, frame_count = np.reshape(self._values, (-1, 6)), self._state_counts.total()
        if self._plot_directory and len(table):
            plot_quality(self._plot_directory / QUALITY_PLOT_FILE, table[:, 4], table[:, 5] > 0)
        seconds = self._tracker_seconds
        return {
            **summarize_source(self._source, frame_count),
            "tracker": self._tracker_name,
            "tracker_fps": (frame_count - 1) / seconds if seconds else 0.0,
            "states": {state.value: self._state_counts[state] for state in TrackState},
            **({} if gt_boxes is None else self._evaluate_boxes(table[:, :4], gt_boxes)),
        }

    def _evaluate_boxes(self, boxes: Array, gt_boxes: Array) -> dict[str, float]:
        boxes, gt_boxes = boxes[: len(gt_boxes)], gt_boxes[: len(boxes)]
        scored_frame_count = int(np.isfinite(gt_boxes[:, 0]).sum())
        if not scored_frame_count:
            return {"scored_frames": 0}
        if self._plot_directory:
            errors = {"": {self._tracker_name: compute_center_errors(boxes, gt_boxes)}}
            plot_center_errors(self._plot_directory / DISTANCE_PLOT_FILE, errors)
        return {"scored_frames": scored_frame_count, **evaluate_sot(boxes, gt_boxes).as_dict()}
