"""Plots of training, scores and anchors, written as PNG files."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mmship.evaluation.functional.mean_ap import COCO_RECALL_THRESHOLDS, DetectionScores
from mmship.structures.bbox import Array
from mmship.utils.fileio import write_atomically

_STYLE: Any = {
    "axes.grid": True,
    "grid.alpha": 0.3,
    "legend.fontsize": "small",
    "text.parse_math": False,  # Class names are users' text, not formulas.
}


@contextmanager
def create_subplots(
    path: Path, count: int, width: float = 5.5, height: float = 4.2
) -> Iterator[Any]:
    """Yield `count` axes, four per row, and save the figure to `path` on exit."""
    with matplotlib.rc_context(_STYLE):
        rows, columns = math.ceil(count / 4), min(count, 4)
        figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
        yield [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, format="png", dpi=110)


def plot_training(path: Path, history: Sequence[Mapping[str, float]]) -> None:
    """Plot each loss term and the validation AP by epoch."""
    with create_subplots(path, 2) as (loss_axes, ap_axes):
        loss_keys = dict.fromkeys(
            key for row in history for key in row if "loss" in key and row[key]
        )
        lines = [(loss_axes, key, key) for key in loss_keys]
        for axes, key, label in [*lines, (ap_axes, "ap50", "AP50"), (ap_axes, "ap", "AP50:95")]:
            rows = [row for row in history if key in row]
            axes.plot([row["epoch"] for row in rows], [row[key] for row in rows], ".-", label=label)
        loss_axes.set(title="Training loss", ylim=(0, None))
        ap_axes.set(title="Validation COCO AP (%)", ylim=(0, 101))
        for axes in (loss_axes, ap_axes):
            axes.set(xlabel="epoch", xlim=(0, None))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            if axes.lines:
                axes.legend()


def plot_precision_recall(path: Path, scores: DetectionScores) -> None:
    with create_subplots(path, 1, width=7.5) as (axes,):
        plotted = {
            name: class_scores
            for name, class_scores in scores.classes.items()
            if class_scores.precision is not None
        }
        lines = [
            axes.plot(COCO_RECALL_THRESHOLDS, class_scores.precision)[0]
            for class_scores in plotted.values()
        ]
        labels = [f"{name} ({class_scores.ap50:.1f})" for name, class_scores in plotted.items()]
        axes.figure.legend(lines, labels, loc="outside right upper", title="class (AP50)")
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
        axes.set_title(f"Precision and recall at IoU 0.5: AP50 {scores.ap50:.1f}")


def plot_anchors(
    path: Path, curve: Mapping[int, float], box_sizes: Array, anchors: Sequence[tuple[float, float]]
) -> None:
    """Plot the mean IoU against the anchor count, and the anchors over the box sizes."""
    with create_subplots(path, 2) as (iou_axes, size_axes):
        iou_axes.plot(list(curve), list(curve.values()), "o-")
        iou_axes.plot(len(anchors), curve[len(anchors)], "o", color="C3", markersize=10)
        iou_axes.set(title="Average IoU", xlabel="anchors", xticks=list(curve), ylim=(0, 1))
        size_axes.plot(*box_sizes.T, ".", markersize=3, alpha=0.4, label="boxes")
        size_axes.plot(*zip(*anchors, strict=True), "X", color="C3", markersize=10, label="anchors")
        size_axes.set(title="Box shapes in input pixels", xlabel="width", ylabel="height")
        size_axes.legend()


def plot_quality(path: Path, quality: Array, hidden_mask: Array) -> None:
    """Plot a tracker's quality by frame, shaded where the target was occluded or lost."""
    with create_subplots(path, 1, width=8) as (axes,):
        frames = np.arange(1, len(quality) + 1)
        axes.plot(frames, quality, linewidth=1, label="quality")
        axes.fill_between(
            frames, hidden_mask, step="mid", color="C1", alpha=0.3, lw=0, label="occluded or lost"
        )
        axes.set(xlabel="frame", ylim=(0, 1), title="How well the ship matches its templates")
        axes.legend(loc="lower left")


def plot_center_errors(path: Path, sequences: Mapping[str, Mapping[str, Array]]) -> None:
    """Plot each tracker's center error by frame for each sequence (Chen et al., Figure 3)."""
    with create_subplots(path, len(sequences), width=8 if len(sequences) == 1 else 4.5) as all_axes:
        for axes, (title, trackers) in zip(all_axes, sequences.items(), strict=True):
            for name, distances in trackers.items():
                axes.plot(
                    np.arange(1, len(distances) + 1), distances.clip(max=200), lw=1, label=name
                )
            axes.set(title=title, xlabel="frame", ylabel="centre distance (pixels, up to 200)")
            axes.set_ylim(bottom=0)
            axes.legend()
