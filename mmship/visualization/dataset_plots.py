"""Dataset plots: class counts, box sizes and a contact sheet."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mmship.annotations.sample import ImageAnnotation
from mmship.inference.preprocess import Preprocessor
from mmship.io.image import read_image, write_image
from mmship.structures.bbox import get_box_sizes
from mmship.visualization.boxes import PALETTE, draw_box
from mmship.visualization.plots import create_subplots

MAX_BARS = 30
MAX_SCATTER_POINTS = 20_000
SHEET_COLUMN_COUNT = 5
SHEET_ROW_COUNT = 5
CELL_SIZE_PIXELS = (384, 240)
IGNORED_COLOR = (200, 200, 200)
MAX_CAPTIONS = 6  # More captions in one image would cover the ships.


def plot_classes(path: Path, counts: Mapping[str, Counter[str]]) -> None:
    """Plot the box count of each class, stacked by split."""
    names = [name for name, _ in sum(counts.values(), Counter()).most_common(MAX_BARS)]
    with create_subplots(path, 1, width=8, height=1.6 + 0.25 * len(names)) as (axes,):
        offsets = np.zeros(len(names))
        for split, counter in counts.items():
            boxes = [counter[name] for name in names]
            bars = axes.barh(range(len(names)), boxes, left=offsets, label=split)
            offsets += boxes
        axes.bar_label(bars, [f"{total:,.0f}" for total in offsets], padding=3)
        axes.set_yticks(range(len(names)), [name[:40] for name in names])
        axes.invert_yaxis()
        axes.set(title="Boxes by class", xlim=(0, 1.12 * offsets.max(initial=1)))
        axes.figure.legend(loc="outside right upper")


def plot_box_sizes(path: Path, splits: Mapping[str, Sequence[ImageAnnotation]]) -> None:
    with create_subplots(path, 1, width=6.5, height=5) as (axes,):
        for split, annotations in splits.items():
            boxes = (item.boxes[~item.difficult] for item in annotations)
            box_sizes = get_box_sizes(np.concatenate([np.empty((0, 4)), *boxes]))
            sample = box_sizes[:: len(box_sizes) // MAX_SCATTER_POINTS + 1]
            axes.plot(*sample.T, ".", markersize=4, alpha=0.5, label=split)
        axes.set(title="Box sizes in pixels", xlabel="width", ylabel="height")
        for axis, set_scale in ((axes.xaxis, axes.set_xscale), (axes.yaxis, axes.set_yscale)):
            set_scale("log", base=2)
            axis.set_major_formatter("{x:g}")
        axes.legend(markerscale=3)


def draw_contact_sheet(
    path: Path, annotations: Sequence[ImageAnnotation], classes: Sequence[str]
) -> None:
    """Draw evenly spaced images of the dataset with their boxes."""
    indices = np.unique(
        np.linspace(0, len(annotations) - 1, SHEET_COLUMN_COUNT * SHEET_ROW_COUNT).astype(int)
    )
    width, height = CELL_SIZE_PIXELS
    row_count = math.ceil(len(indices) / SHEET_COLUMN_COUNT)
    sheet = np.zeros((row_count * height, SHEET_COLUMN_COUNT * width, 3), np.uint8)
    preprocessor = Preprocessor((width - 4, height - 4))
    for cell, annotation in enumerate(annotations[index] for index in indices):
        image, scaled_size = preprocessor.resize_and_pad(read_image(annotation.image_path))
        gt = annotation.get_ground_truth(classes, for_training=True)
        boxes = gt.boxes * (scaled_size * 2) / (annotation.size * 2)
        for box, label, is_ignored in zip(boxes, gt.labels, gt.difficult, strict=True):
            caption = "ignored" if is_ignored else classes[label]
            color = IGNORED_COLOR if is_ignored else PALETTE[label % len(PALETTE)]
            draw_box(image, box, caption if len(boxes) <= MAX_CAPTIONS else "", color)
        top, left = cell // SHEET_COLUMN_COUNT * height + 2, cell % SHEET_COLUMN_COUNT * width + 2
        sheet[top : top + height - 4, left : left + width - 4] = image
    write_image(path, sheet)
