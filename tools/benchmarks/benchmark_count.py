"""Measure counting accuracy on a directory of videos that a passages.json describes.

Each entry has `file`, `line`, the true `left` and `right` counts, and `seconds_per_frame` for a
time-lapse video. `--peer` needs `pip install ultralytics supervision lap`.
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import mmship
from mmship.io.video.file_source import FileSource

COCO_BOAT_CLASS = 8


def count_with_mmship(path: Path, passage: dict, args: argparse.Namespace) -> dict:
    """Return {system name: (left count, right count, ship count)}."""
    options = {"weights": args.weights, "min_score": args.min_score}
    options["detect_every"] = args.detect_every
    options["fps"] = passage["seconds_per_frame"] and 1 / passage["seconds_per_frame"]
    options = {name: value for name, value in options.items() if value is not None}
    with TemporaryDirectory() as directory:
        summary = mmship.track(
            path, out=Path(directory, "run"), lines=[passage["line"]], draw=False, **options
        ).summary
    return {"mmship": (summary["lines"][0]["left"], summary["lines"][0]["right"], summary["ships"])}


def count_with_peer(path: Path, passage: dict, args: argparse.Namespace) -> dict:
    """The same for Ultralytics' BoT-SORT and supervision's `LineZone`, with two anchor settings."""
    import supervision
    from ultralytics import YOLO

    ends = supervision.Point(*passage["line"][:2]), supervision.Point(*passage["line"][2:])
    zones = {
        "peer, box corners": supervision.LineZone(*ends),
        "peer, box center": supervision.LineZone(*ends, [supervision.Position.CENTER]),
    }
    model, track_ids = YOLO(args.peer), set()
    for frame in FileSource(path):
        (result,) = model.track(
            frame.image,
            persist=True,
            tracker="botsort.yaml",
            classes=[COCO_BOAT_CLASS],
            verbose=False,
        )
        tracks = supervision.Detections.from_ultralytics(result)
        if tracks.tracker_id is None:
            tracks = supervision.Detections.empty()
            tracks.tracker_id = np.empty(0, int)
        track_ids.update(tracks.tracker_id.tolist())
        for zone in zones.values():
            zone.trigger(tracks)
    # LineZone's "in" is to the left of the line's direction.
    return {name: (zone.in_count, zone.out_count, len(track_ids)) for name, zone in zones.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--weights")
    parser.add_argument("--min-score", type=float)
    parser.add_argument("--detect-every", type=int)
    parser.add_argument("--peer", help="measure this Ultralytics COCO model instead")
    args = parser.parse_args()

    count_crossings = count_with_peer if args.peer else count_with_mmship
    totals = defaultdict(Counter)
    print("| Video | System | Left | Right | Ships |\n|---|---|---|---|---|")
    for passage in json.loads((args.directory / "passages.json").read_text(encoding="utf-8")):
        expected = np.array([passage["left"], passage["right"]])
        results = count_crossings(args.directory / passage["file"], passage, args)
        for name, (left, right, ship_count) in results.items():
            errors = np.array([left, right]) - expected
            totals[name].update(
                expected=expected.sum(), missed=(-errors).clip(0).sum(), false=errors.clip(0).sum()
            )
            cells = f"{left} of {expected[0]} | {right} of {expected[1]} | {ship_count}"
            print(f"| {passage['file']} | {name} | {cells} |", flush=True)
    for name, total in totals.items():
        counted = total["expected"] - total["missed"]
        print(f"\n{name}: {counted} of {total['expected']} crossings, {total['false']} false")


if __name__ == "__main__":
    main()
