"""Evaluate a detector with all classes merged, by pycocotools, as the model card does.

A source is a dataset, or a directory with video.mp4 and a MOTChallenge gt.txt.
SOURCE:N takes every Nth image.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from io import StringIO
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from benchmark_detect import Peer
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import mmship
from mmship.annotations.loader import open_dataset
from mmship.cli.options import parse_size
from mmship.io.image import read_image
from mmship.io.video.file_source import FileSource
from mmship.structures.bbox import Array, compute_iof, compute_iou, get_box_sizes, xywh_to_xyxy
from mmship.utils.constants import BUNDLED_WEIGHTS_NAME, DEFAULT_MIN_SCORE

EVAL_SCORE_THRESHOLD = 0.001

type Result = tuple[Array, Array]  # Detections (N, 5), with the score last; ground truth (G, 4).


def iter_samples(source: Path, step: int) -> Iterator[tuple[Array, Array]]:
    """Yield each image with its scored ground-truth boxes."""
    if (source / "gt.txt").is_file():
        rows = np.loadtxt(source / "gt.txt", delimiter=",")
        for frame in islice(FileSource(source / "video.mp4"), 0, None, step):
            is_scored = (rows[:, 0] == frame.number) & (rows[:, 6] == 1)
            yield frame.image, xywh_to_xyxy(rows[is_scored, 2:6])
    else:
        dataset = open_dataset(source)
        for annotation in dataset.read(dataset.test_split)[::step]:
            yield read_image(annotation.image_path), annotation.boxes[~annotation.difficult]


def create_detector(args: argparse.Namespace, directory: Path) -> Callable[[Array], Array]:
    if args.peer:
        peer, path = Peer(args.peer.absolute(), directory), directory / "image.npy"
        options = {"model": Path(args.weights).resolve(), "min_score": EVAL_SCORE_THRESHOLD}

        def detect_with_peer(image: Array) -> Array:
            np.save(path, image)
            return np.reshape(peer("detect_boats", array_path=path, **options), (-1, 5))

        return detect_with_peer
    detector = mmship.Detector(
        args.weights, min_score=EVAL_SCORE_THRESHOLD, size=args.size, tile=args.tile
    )

    def detect(image: Array) -> Array:
        detections = detector(image)
        return np.column_stack([detections.boxes, detections.scores])

    return detect


def build_coco(boxes_by_image: list[Array]) -> COCO:
    annotations: list[dict[str, object]] = []
    for image_id, boxes in enumerate(boxes_by_image):
        for box, size in zip(boxes.tolist(), get_box_sizes(boxes[:, :4]).tolist(), strict=True):
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": 1}
            geometry = {"bbox": box[:2] + size, "area": size[0] * size[1], "iscrowd": 0}
            annotations.append(ids | geometry | dict(zip(["score"], box[4:], strict=False)))
    coco = COCO()
    images = [{"id": image_id} for image_id in range(len(boxes_by_image))]
    coco.dataset = {"images": images, "annotations": annotations, "categories": [{"id": 1}]}
    coco.createIndex()
    return coco


def compute_ap(results: list[Result]) -> tuple[float, float]:
    """Return AP50 and AP in percent."""
    with redirect_stdout(StringIO()):
        detections, ground_truth = (build_coco(list(side)) for side in zip(*results, strict=True))
        evaluation = COCOeval(ground_truth, detections, "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return 100 * evaluation.stats[1], 100 * evaluation.stats[0]


def compute_precision_and_recall(results: list[Result], min_score: float) -> tuple[float, float]:
    """Return the percentage of boxes on a ship, and of ships matched at IoU 0.5."""
    is_on_ship, is_matched = [], []
    for detections, gt_boxes in results:
        boxes = detections[detections[:, 4] >= min_score, None, :4]
        ious = compute_iou(boxes, gt_boxes)
        is_on_ship.extend(((compute_iof(boxes, gt_boxes) >= 0.5) | (ious > 0.3)).any(axis=1))
        is_matched.extend((ious >= 0.5).any(axis=0))
    return 100 * float(np.mean(is_on_ship)), 100 * float(np.mean(is_matched))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--weights", default=BUNDLED_WEIGHTS_NAME)
    parser.add_argument("--peer", type=Path, help="a Python with ultralytics, for YOLO weights")
    parser.add_argument("--size", type=parse_size)
    parser.add_argument("--tile", action="store_true")
    parser.add_argument("--min-score", type=float, nargs="+", default=[DEFAULT_MIN_SCORE])
    args = parser.parse_args()

    with TemporaryDirectory() as directory:
        detect = create_detector(args, Path(directory))
        for source in args.sources:
            match = re.fullmatch(r"(.+):(\d+)", source)
            path, step = (Path(match[1]), int(match[2])) if match else (Path(source), 1)
            results = [(detect(image), gt_boxes) for image, gt_boxes in iter_samples(path, step)]
            ap50, ap = compute_ap(results)
            print(f"{path.name}, {len(results)} images: AP50 {ap50:.1f}, AP {ap:.1f}", flush=True)
            for min_score in args.min_score:
                precision, recall = compute_precision_and_recall(results, min_score)
                print(f"  score {min_score}: {precision:.0f}% on a ship, recall {recall:.0f}%")


if __name__ == "__main__":
    main()
