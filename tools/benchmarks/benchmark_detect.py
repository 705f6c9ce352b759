"""Benchmark mmship against Ultralytics YOLO, which runs in an environment of its own.

network   a network with its decoding and NMS, on one image
command   `mmship detect` against `yolo predict`, start-up included
train     train YOLO on a dataset, and score its last epoch by mmship's rules
epoch     the time of a training epoch with its validation
stock     `mmship.Detector` against MMDetection's DetInferencer, with no peer
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import yaml

import mmship
from mmship.annotations.loader import open_dataset
from mmship.annotations.sample import get_class_names
from mmship.apis.detector import load_backend
from mmship.cli.options import parse_size
from mmship.evaluation.functional.mean_ap import evaluate_detections
from mmship.inference.bundled_weights import resolve_weights_path
from mmship.inference.timing import measure_median_durations, time_calls
from mmship.io.image import read_image
from mmship.structures.bbox import xyxy_to_cxcywh
from mmship.structures.instances import Detections
from mmship.utils.constants import BUNDLED_WEIGHTS_NAME
from mmship.utils.output_directory import create_output_directory

YOLO_MIN_SCORE = 0.25  # Its default, which both sides use.
# Offline, and without OpenVINO's telemetry.
PEER_ENVIRONMENT = {**os.environ, "YOLO_OFFLINE": "true", "CI": "true"}


class Peer:
    """`peer_yolo.py` in another Python, which answers one job at a time."""

    def __init__(self, python: Path, directory: Path) -> None:
        self.process = subprocess.Popen(
            [python, Path(__file__).resolve().with_name("peer_yolo.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=directory,
            env=PEER_ENVIRONMENT,
        )

    def __call__(self, job: str, **options):
        print(json.dumps([job, options], default=str), file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith("RESULT "):
                return json.loads(line.removeprefix("RESULT "))
        raise SystemExit(f"the peer failed at {job}")


def print_comparison(
    title: str, timers: dict[str, Callable[[], list[float]]], round_count: int
) -> None:
    """Print each timer's median, and its ratio to the first timer's."""
    medians = measure_median_durations(timers, round_count)
    baseline = next(iter(medians.values()))
    print(title)
    for name, seconds in medians.items():
        print(f"  {name:24} {seconds * 1000:10.2f} ms {seconds / baseline:6.2f}x", flush=True)


def benchmark_network(args: argparse.Namespace, peer: Peer, directory: Path) -> None:
    backend = "openvino" if args.device == "cpu" else "cuda"
    model, metadata = load_backend(resolve_weights_path(args.weights), backend, args.device)
    metadata, (image_path,) = metadata.apply_overrides(args.size, YOLO_MIN_SCORE), args.inputs
    batch = metadata.preprocess(cv2.resize(read_image(image_path), args.size))[0][None]

    def detect(images: np.ndarray) -> Detections:
        boxes, scores = model(images)
        return metadata.postprocessor(boxes[0], scores[0], args.size, args.size)

    options = {"size": args.size, "image_path": image_path.resolve(), "device": args.device}
    options["call_count"] = 20
    timers = {"mmship": partial(time_calls, detect, [batch] * 20)}
    timers |= {name: partial(peer, "latency", model=name, **options) for name in args.yolo}
    print_comparison(f"{args.size[0]}x{args.size[1]} on {args.device}", timers, args.rounds or 30)


def benchmark_command(args: argparse.Namespace, peer: Peer, directory: Path) -> None:
    def run(*arguments: object) -> list[float]:
        options = {"env": PEER_ENVIRONMENT, "capture_output": True, "check": True}
        return time_calls(partial(subprocess.run, **options), [list(map(str, arguments))])

    width, height = args.size
    mmship_command = [Path(sys.executable).with_name("mmship"), "detect", "--weights", args.weights]
    mmship_command += [
        "--size",
        f"{width}x{height}",
        "--min-score",
        YOLO_MIN_SCORE,
        "--device",
        "cpu",
    ]
    yolo_command = [args.peer.with_name("yolo"), "predict", f"imgsz={height},{width}", "device=cpu"]
    yolo_command += [f"project={directory}", "exist_ok=True", "verbose=False"]
    exports = {name: directory / peer("export", model=name, size=args.size) for name in args.yolo}
    for source in args.inputs:
        timers = {
            "mmship": partial(
                run, *mmship_command, source, "--out", directory / "ours", "--overwrite"
            )
        }
        for name, export in exports.items():
            timers[name] = partial(run, *yolo_command, f"model={export}", f"source={source}")
        print_comparison(str(source), timers, args.rounds or 3)


def train_yolo(args: argparse.Namespace, peer: Peer, directory: Path, model: str, **options):
    dataset = open_dataset(args.inputs[0])
    splits = {split: dataset.read(split) for split in ("train", "val")}
    classes = get_class_names(splits["train"])
    for split, annotations in splits.items():
        (directory / split).mkdir(exist_ok=True)
        for index, annotation in enumerate(annotations):
            ground_truth = annotation.get_ground_truth(classes)
            copy_path = directory / split / f"{index}{annotation.image_path.suffix}"
            boxes_cxcywh = xyxy_to_cxcywh(ground_truth.boxes)
            rows = np.column_stack([ground_truth.labels, boxes_cxcywh / (annotation.size * 2)])
            np.savetxt(copy_path.with_suffix(".txt"), rows, "%.7g")
            shutil.copyfile(annotation.image_path, copy_path)
    data = directory / "data.yaml"
    data.write_text(yaml.safe_dump({"train": "train", "val": "val", "names": list(classes)}))
    options |= {"imgsz": max(args.size), "device": args.device, "project": directory, "batch": 16}
    result = peer(
        "train",
        model=model,
        data=data,
        epochs=args.epochs,
        **options,
        image_paths=[annotation.image_path.resolve() for annotation in splits["val"]],
    )
    rows = (np.reshape(boxes, (-1, 6)) for boxes in result["boxes"])
    detections = (Detections(row[:, :4], row[:, 5].astype(int), row[:, 4]) for row in rows)
    ground_truths = (annotation.get_ground_truth(classes) for annotation in splits["val"])
    return evaluate_detections(list(zip(detections, ground_truths, strict=True)), classes), result[
        "seconds"
    ]


def score_yolo(args: argparse.Namespace, peer: Peer, directory: Path) -> None:
    for model in args.yolo:
        options = {"val": False, "workers": args.workers, "rect": args.rect, "bf16": args.bf16}
        scores, _ = train_yolo(args, peer, directory, model, compile=args.compile, **options)
        print(f"{model}, {args.epochs} epochs: AP50 {scores.ap50:.1f}, AP {scores.ap:.1f}")


def benchmark_epoch(args: argparse.Namespace, peer: Peer, directory: Path) -> None:
    """Time YOLO with `rect=True`, since its default input is square."""

    def time_mmship() -> list[float]:
        options = {"epochs": args.epochs, "size": args.size, "device": args.device}
        run = mmship.train(args.inputs[0], directory / "ours", overwrite=True, **options)
        return [row["seconds"] for row in json.loads((run / "history.json").read_text())][1:]

    def time_yolo(model: str) -> list[float]:
        return train_yolo(args, peer, directory, model, rect=True, workers=args.workers)[1][1:]

    timers = {"mmship": time_mmship} | {name: partial(time_yolo, name) for name in args.yolo}
    print_comparison("An epoch after the first", timers, args.rounds or 1)


def benchmark_inferencer(args: argparse.Namespace, peer: None, directory: Path) -> None:
    from mmdet.apis import DetInferencer

    (image_path, config), weights = args.inputs, str(resolve_weights_path(args.weights))
    image = read_image(image_path)
    detector = mmship.Detector(weights, device=args.device)
    inferencer = DetInferencer(str(config), weights, args.device, show_progress=False)
    detectors = {"mmship": detector, "DetInferencer": inferencer}
    timers = {name: partial(time_calls, run, [image] * 5) for name, run in detectors.items()}
    print_comparison(weights, timers, args.rounds or 5)


def main() -> None:
    jobs = {
        "network": benchmark_network,
        "command": benchmark_command,
        "train": score_yolo,
        "epoch": benchmark_epoch,
        "stock": benchmark_inferencer,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=jobs)
    parser.add_argument(
        "inputs",
        nargs="+",
        type=Path,
        help="an image, sources, a dataset, or an image and a config",
    )
    parser.add_argument("--peer", type=Path, help="the Python that has ultralytics")
    parser.add_argument("--yolo", nargs="+", default=["yolo11n.yaml", "yolo26n.yaml"])
    parser.add_argument("--weights", default=BUNDLED_WEIGHTS_NAME)
    parser.add_argument("--size", type=parse_size, default=(960, 544))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--workers", type=int, default=8, help="of YOLO's data loader")
    parser.add_argument("--rect", action="store_true", help="train YOLO on rectangles, not squares")
    parser.add_argument("--bf16", action="store_true", help="train YOLO in bfloat16, on a CPU")
    parser.add_argument("--compile", action="store_true", help="train YOLO with torch.compile")
    parser.add_argument("--rounds", type=int)
    args = parser.parse_args()
    if not args.peer and args.job != "stock":
        parser.error(f"{args.job} needs --peer")
    directory = create_output_directory(None, "benchmark", ()).resolve()
    for path in filter(Path.is_file, map(Path, args.yolo)):  # YOLO exports beside its weights.
        shutil.copy(path, directory)
    args.yolo = [Path(model).name for model in args.yolo]
    jobs[args.job](args, args.peer and Peer(args.peer.absolute(), directory), directory)


if __name__ == "__main__":
    main()
