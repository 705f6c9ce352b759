"""mmship's tracker beside BoT-SORT, on directories with a video.mp4, a gt.txt and a det.txt.

Both get the same frames and detections, in turns. The peer needs `pip install trackers`.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import mmship
from mmship.evaluation.functional.mot import evaluate_mot
from mmship.io.mot_challenge import read_detections, read_ground_truth
from mmship.io.video.file_source import FileSource
from mmship.structures.instances import Detections, Tracks

VARIANTS = {"plain": slice(None), "reversed": slice(None, None, -1), "half-rate": slice(0, None, 2)}


def build_bot_sort(fps: float, **options: float):
    import supervision
    from trackers import BoTSORTTracker

    tracker = BoTSORTTracker(frame_rate=fps, **options)

    def update(image: np.ndarray, detections: Detections) -> Tracks:
        peer_detections = supervision.Detections(
            detections.boxes, confidence=detections.scores, class_id=detections.labels
        )
        objects = tracker.update(peer_detections, image)
        objects = objects[objects.tracker_id >= 0]
        return Tracks(objects.tracker_id, objects.xyxy, objects.class_id, objects.confidence)

    return update


def build_trackers(fps: float, args: argparse.Namespace) -> dict:
    """Map each name to an `update` function and its detection interval in frames."""
    trackers = {
        f"mmship, every {n}": (mmship.Tracker(fps=fps).update, n) for n in args.detect_every
    }
    if args.ablation:
        config = mmship.TrackerConfig(appearance_matching=False)
        trackers["mmship, no appearance"] = mmship.Tracker(fps=fps, config=config).update, 1
    if args.peer:
        trackers["BoT-SORT"] = build_bot_sort(fps), 1
    if args.peer and args.weights:  # Its default thresholds are too high for a small detector.
        start = mmship.Tracker().min_score
        thresholds = {"track_activation_threshold": start, "high_conf_det_threshold": start}
        trackers["BoT-SORT, our score"] = build_bot_sort(fps, **thresholds), 1
    return trackers


def compare_trackers(frames: list, fps: float, args: argparse.Namespace) -> None:
    trackers = build_trackers(fps, args)
    pairs, seconds = ({name: [] for name in trackers} for _ in range(2))
    for index, (image, detections, ground_truth) in enumerate(frames):
        for name, (update, interval) in trackers.items():
            start = time.perf_counter()
            tracks = update(image, None if index % interval else detections)
            seconds[name].append(time.perf_counter() - start)
            pairs[name].append((tracks, ground_truth))
    for name in trackers:
        scores = evaluate_mot([pairs[name]])
        figures = "HOTA {hota:5.1f}  MOTA {mota:6.1f}  IDF1 {idf1:5.1f}".format(**scores)
        print(f"  {name:22}{figures}  {np.mean(seconds[name]) * 1000:6.2f} ms", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="+", type=Path)
    parser.add_argument("--weights", help="detect with these in place of reading det.txt")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--detect-every", nargs="+", type=int, default=[1])
    parser.add_argument("--ablation", action="store_true", help="also without appearance matching")
    parser.add_argument("--no-peer", dest="peer", action="store_false")
    args = parser.parse_args()

    for clip in args.clips:
        reader, ground_truth = FileSource(clip / "video.mp4"), read_ground_truth(clip / "gt.txt")
        if args.weights:
            detector = mmship.Detector(args.weights, min_score=0.1)
            detections = [detector(frame.image) for frame in reader]
        else:
            table = read_detections(clip / "det.txt")
            detections = [table.get_detections(frame.number) for frame in reader]
        frames = [
            (f.image, detections[f.number - 1], ground_truth.get_ground_truth(f.number))
            for f in reader
        ]
        for update, _ in build_trackers(reader.fps, args).values():  # Loads the compiled code.
            for image, objects, _ in frames[:60]:
                update(image, objects)
        for variant in args.variants:
            print(f"{clip.name}, {variant}")
            compare_trackers(
                frames[VARIANTS[variant]], reader.fps / abs(VARIANTS[variant].step or 1), args
            )


if __name__ == "__main__":
    main()
