"""`mmship anchors`: cluster a dataset's boxes."""

__lazy_modules__ = ["mmship.visualization.plots"]

from dataclasses import dataclass
from pathlib import Path

from mmship.annotations.anchor_kmeans import (
    ANCHOR_INPUT_SIZE,
    Anchors,
    cluster_anchors,
    get_scaled_box_sizes,
)
from mmship.annotations.loader import open_dataset
from mmship.structures.bbox import Size
from mmship.utils.fileio import PathLike, write_json
from mmship.utils.output_directory import create_output_directory, lock_output_directories
from mmship.utils.validation import check_input_size, check_range, check_seed
from mmship.visualization.plots import plot_anchors

CURVE_ANCHOR_COUNTS = range(1, 13)
ANCHORS_FILE = "anchors.json"
PLOT_FILE = "anchors.png"
RESULT_FILES = (ANCHORS_FILE, PLOT_FILE)


@dataclass(frozen=True, slots=True)
class AnchorReport:
    anchors: Anchors
    curve: dict[int, float]  # Mean IoU by anchor count.
    folder: Path


@lock_output_directories
def find_anchors(
    data: PathLike,
    out: PathLike | None = None,
    *,
    count: int = 5,
    size: Size | None = None,
    split: str = "train",
    labels: str | None = None,
    seed: int = 0,
    draw: bool = True,
    overwrite: bool = False,
) -> AnchorReport:
    """Cluster `count` anchors, in the pixels of an input of `size` (416x416 by default)."""
    check_range("count", count, 1, 64)
    check_input_size(size)
    check_seed(seed)
    size = size or ANCHOR_INPUT_SIZE
    box_sizes = get_scaled_box_sizes(open_dataset(data, labels).read(split), size)
    output_directory = create_output_directory(out, "anchors", RESULT_FILES, overwrite=overwrite)

    clusterings = {
        k: cluster_anchors(box_sizes, k, seed) for k in sorted({*CURVE_ANCHOR_COUNTS, count})
    }
    curve = {k: anchors.mean_iou for k, anchors in clusterings.items()}
    best = clusterings[count]
    content = {"anchors": best.sizes, "mean_iou": best.mean_iou, "size": size, "curve": curve}
    write_json(output_directory / ANCHORS_FILE, content)
    if draw:
        plot_anchors(output_directory / PLOT_FILE, curve, box_sizes, best.sizes)
    return AnchorReport(best, curve, output_directory)
