"""Score and time single-ship trackers side by side, and print Markdown tables.

Each clip is decoded once, and every tracker then runs over the same frames in memory, in turn.
`csrt` needs opencv-contrib-python-headless in place of opencv-python.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import cv2
import numpy as np

from mmship.annotations.sequences import find_sot_sequences
from mmship.evaluation.functional.sot import compute_center_errors, evaluate_sot
from mmship.io.video.file_source import FileSource
from mmship.tracking.sot.base import TrackEstimate, TrackState
from mmship.tracking.sot.correlation_search import CorrelationSearch
from mmship.tracking.sot.stms import FAST_SETTINGS, SparseTracker
from mmship.tracking.sot.tracker import TRACKER_FACTORIES, Follower
from mmship.tracking.sparse.descriptors import DESCRIPTORS
from mmship.utils.fileio import write_json
from mmship.utils.output_directory import create_output_directory
from mmship.visualization.plots import plot_center_errors


class Csrt:
    """OpenCV's CSRT with its defaults. After a failure, it returns the last box."""

    def __init__(self, image, box, rng):
        self.tracker, self.box = cv2.TrackerCSRT.create(), box
        self.tracker.init(image, np.r_[box[:2] - box[2:] / 2, box[2:]].round().astype(int).tolist())

    def step(self, image):
        is_tracked, (x, y, width, height) = self.tracker.update(image)
        if is_tracked:
            self.box = np.array([x + width / 2, y + height / 2, width, height])
        return TrackEstimate(
            self.box, float(is_tracked), TrackState.TRACKED if is_tracked else TrackState.LOST
        )


def build_ablated_factory(component):
    if component in DESCRIPTORS:
        model = replace(
            FAST_SETTINGS.model,
            descriptors=tuple(view for view in DESCRIPTORS if view != component),
        )
        return partial(SparseTracker, settings=replace(FAST_SETTINGS, model=model))
    return partial(
        SparseTracker,
        settings=replace(FAST_SETTINGS, search=partial(CorrelationSearch, **{component: False})),
    )


COMPONENTS = ("align", "outline", "motion", "verify", *DESCRIPTORS)
FACTORIES = {
    **TRACKER_FACTORIES,
    "csrt": Csrt,
    **{f"no-{component}": build_ablated_factory(component) for component in COMPONENTS},
}
SEEDED = ("stms", "stms-paper")
VARIANTS = ("plain", "reversed", "mirrored", "half-size", "half-rate", "late-start", "box-off")


@lru_cache(maxsize=1)
def load_frames(source, variant):
    frames = [frame.image for frame in FileSource(source)]
    if variant == "mirrored":
        return [cv2.flip(image, 1) for image in frames]
    if variant == "half-size":
        return [cv2.resize(i, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for i in frames]
    return frames


def apply_variant(target, variant, index):
    """Return the variant's frames, ground-truth boxes and initial box."""
    frames, ground_truth = load_frames(target.source, variant), target.ground_truth.copy()
    if variant == "mirrored":
        ground_truth[:, 0] = frames[0].shape[1] - ground_truth[:, 0] - ground_truth[:, 2]
    if variant == "half-size":
        ground_truth /= 2
    orders = {
        "reversed": np.s_[::-1],
        "half-rate": np.s_[::2],
        "late-start": np.s_[len(ground_truth) // 3 :],
    }
    order = orders.get(variant, np.s_[:])
    frames, ground_truth = frames[: len(ground_truth)][order], ground_truth[: len(frames)][order]
    initial_box = ground_truth[0]
    if variant == "box-off":  # x, y, width and height each move by a tenth of the box.
        initial_box = initial_box + np.random.default_rng(index).choice([-0.1, 0.1], 4) * np.tile(
            initial_box[2:], 2
        )
    return frames, ground_truth, initial_box


def run_tracker(name, seed, frames, initial_box):
    follower = Follower(FACTORIES[name], seed)
    boxes = [follower.init(frames[0], initial_box).box]
    start = time.perf_counter()
    boxes += [follower.track(image).box for image in frames[1:]]
    return np.array(boxes), time.perf_counter() - start


def print_table(title, rows, key, columns):
    """A row for each value of `key` and a column for each tracker: means, and frames per second."""
    trackers = list(dict.fromkeys(row["tracker"] for row in rows))
    print(f"\n| {title} | {' | '.join(trackers)} |\n|---|{'---|' * len(trackers)}")

    def print_row(label, selected_rows, value):
        cells = (
            value([row for row in selected_rows if row["tracker"] == name]) for name in trackers
        )
        print(f"| {label} | {' | '.join(f'{cell:.1f}' for cell in cells)} |")

    for label in dict.fromkeys(row[key] for row in rows):
        selected_rows = [row for row in rows if row[key] == label]
        print_row(label, selected_rows, lambda rows: np.mean([row["success_auc"] for row in rows]))
    for column in columns:
        print_row(f"mean {column}", rows, lambda rows, c=column: np.mean([row[c] for row in rows]))
    print_row(
        "frames per second",
        rows,
        lambda r: sum(x["steps"] for x in r) / sum(x["seconds"] for x in r),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="+", type=Path, help="directories in OTB's layout")
    parser.add_argument("--trackers", nargs="+", choices=FACTORIES, default=["stms", "csrt"])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["plain"])
    parser.add_argument("--seeds", type=int, default=3, help="for the trackers that use one")
    args = parser.parse_args()
    if "csrt" in args.trackers and not hasattr(cv2, "TrackerCSRT"):
        parser.error("for csrt, replace opencv-python with opencv-contrib-python-headless")

    targets = [target for directory in args.clips for target in find_sot_sequences(directory)]
    directory, rows, distances = (
        create_output_directory(None, "benchmark", ()),
        [],
        defaultdict(dict),
    )
    for variant in args.variants:
        for index, target in enumerate(targets):
            frames, ground_truth, initial_box = apply_variant(target, variant, index)
            for name in args.trackers:
                run_tracker(name, 0, frames[:2], initial_box)  # Loads compiled code.
                for seed in range(args.seeds if name in SEEDED else 1):
                    boxes, seconds = run_tracker(name, seed, frames, initial_box)
                    case = {
                        "variant": variant,
                        "target": target.name,
                        "tracker": name,
                        "seed": seed,
                    }
                    timing = {"steps": len(boxes) - 1, "seconds": seconds}
                    rows.append(case | timing | evaluate_sot(boxes, ground_truth).as_dict())
                    if variant == "plain" and seed == 0:
                        distances[target.name][name] = compute_center_errors(boxes, ground_truth)
            write_json(directory / "results.json", rows)

    if plain := [row for row in rows if row["variant"] == "plain"]:
        columns = ("success_auc", "precision", "centre_error", "mse", "mad")
        print_table("Success AUC", plain, "target", columns)
        plot_center_errors(directory / "distance.png", distances)
    if varied := [row for row in rows if row["variant"] != "plain"]:
        print_table("Success AUC", varied, "variant", ["success_auc"])
    print(f"\nOutput: {directory}")


if __name__ == "__main__":
    main()
