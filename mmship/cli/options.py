"""The options that commands choose from. Each is named as in the Python function."""

import argparse
import re
from typing import Any

from mmship.inference.bundled_weights import BUNDLED_CHECKPOINTS
from mmship.utils.constants import (
    BACKENDS,
    BUNDLED_WEIGHTS_NAME,
    DEFAULT_COMPARE_EPOCHS,
    DEFAULT_MIN_SCORE,
    DEFAULT_MODEL,
    DEFAULT_TRACKER,
    DEFAULT_VIDEO_LIMIT_GB,
    EXPORT_FORMATS,
    FULL_WIDTH_MODEL_NAMES,
    INPUT_LABEL_FORMATS,
    LABEL_FORMATS,
    TRACKER_NAMES,
)

_BUNDLED_NAMES = ", ".join(BUNDLED_CHECKPOINTS)


def parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,9})[xX](\d{1,9})", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not WIDTHxHEIGHT, such as 640x384")
    return int(match[1]), int(match[2])


def parse_box(text: str, expected_format: str = "X,Y,W,H, such as 410,220,96,40") -> list[float]:
    try:
        x, y, third, fourth = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected_format}") from None
    return [x, y, third, fourth]


def parse_line(text: str) -> list[float]:
    return parse_box(text, "X1,Y1,X2,Y2, such as 960,1080,960,0")


def _define_option(help: str, metavar: str | None = None, **settings: Any) -> dict[str, Any]:
    return {"help": help, **({"metavar": metavar} if metavar else {}), **settings}


OPTIONS = {
    "data": _define_option(
        "a directory with VOC, COCO, YOLO, CVAT or labelme labels, or its data.yaml or COCO file",
        "DATA",
    ),
    "data (several)": _define_option(
        "directories with VOC, COCO, YOLO, CVAT or labelme labels, data.yaml or COCO files",
        "DATA",
        nargs="+",
    ),
    "--labels": _define_option(
        "the format to read, if a directory contains several", choices=INPUT_LABEL_FORMATS
    ),
    "--to": _define_option("the format to write", choices=LABEL_FORMATS, required=True),
    "--to (split)": _define_option(
        "the format to write (default: the same, or coco)", choices=LABEL_FORMATS
    ),
    "--val": _define_option(
        "fraction of the images (default: unchanged, or 0.2)", "FRACTION", type=float
    ),
    "--test": _define_option(
        "fraction of the images (default: unchanged, or 0)", "FRACTION", type=float
    ),
    "--strict": _define_option("exit with 2 if there are problems", action="store_true"),
    "--models": _define_option(
        "model names, config files and trained weights",
        "A,B,C",
        type=lambda text: [name.strip() for name in text.split(",") if name.strip()],
        required=True,
    ),
    "--epochs (compare)": _define_option(
        f"for each model (default: {DEFAULT_COMPARE_EPOCHS})", "N", type=int
    ),
    "--single-class": _define_option("label every box 'ship'", action="store_true"),
    "--val-data": _define_option(
        "validate on this dataset alone, and hold nothing out of the others", "DATA"
    ),
    "--train-split": _define_option(
        "the split to train on, such as trainval (default: train)", "NAME"
    ),
    "--backbone": _define_option("a local copy of the pretrained backbone, or none", "FILE"),
    "sources": _define_option(
        "images, videos or directories of them; or one stream or camera", "SOURCE", nargs="+"
    ),
    "source": _define_option(
        "a video, a directory of frames, an RTSP or HTTP URL, a camera index, or env:NAME",
        "SOURCE",
    ),
    "source (several)": _define_option(
        "a video, a directory of frames, an RTSP or HTTP URL, a camera index, or env:NAME; "
        "or consecutive recordings of one camera",
        "SOURCE",
        nargs="+",
    ),
    "--start-time": _define_option(
        "the wall-clock time of the first frame; repeat it to give each recording's",
        "ISO8601",
        action="append",
    ),
    "--ca-file": _define_option(
        "a PEM certificate to trust for https and rtsps: the camera's own, or its authority's",
        "FILE",
    ),
    "--resume (track)": _define_option(
        "continue the results in --out, or the newest ones", action="store_true"
    ),
    "--line": _define_option(
        "count the ships that cross it; in pixels, or all from 0 to 1; may be repeated",
        "X1,Y1,X2,Y2",
        type=parse_line,
        action="append",
        dest="lines",
    ),
    "--mask": _define_option("an image of the view; black marks the regions to exclude", "FILE"),
    "--detections": _define_option(
        "a MOTChallenge file or detections.jsonl, instead of a model", "FILE"
    ),
    "--truth (tracks)": _define_option("a MOTChallenge file of ground-truth tracks", "FILE"),
    "--detect-every": _define_option(
        "detect in one frame of N (default: adapts to the scene)", "N", type=int
    ),
    "--min-score (track)": _define_option(
        f"to start a track (default: {DEFAULT_MIN_SCORE})", "S", type=float
    ),
    "--duration": _define_option("stop after this many seconds of video", "S", type=float),
    "--no-video": _define_option(
        "write thumbnails, but no video", dest="video", action="store_false"
    ),
    "--video-limit": _define_option(
        f"keep this much of a live source's video (default: {DEFAULT_VIDEO_LIMIT_GB:g})",
        "GB",
        type=float,
    ),
    "--box": _define_option(
        "the ship in the first frame: left, top, width, height", "X,Y,W,H", type=parse_box
    ),
    "--tracker": _define_option(f"the method (default: {DEFAULT_TRACKER})", choices=TRACKER_NAMES),
    "--truth": _define_option("ground-truth boxes; the first is the default --box", "FILE"),
    "--fps": _define_option(
        "replaces a recording's frame rate (default: its own, or 25)", "RATE", type=float
    ),
    "--model": _define_option(
        f"{', '.join(FULL_WIDTH_MODEL_NAMES)}, most of them also as NAME-quarter; or a config file "
        f"(default: {DEFAULT_MODEL})",
        "NAME",
    ),
    "--weights": _define_option(
        f"a checkpoint, an export or one of: {_BUNDLED_NAMES} (default: {BUNDLED_WEIGHTS_NAME})",
        "FILE",
    ),
    "weights": _define_option(f"a best.pth or one of: {_BUNDLED_NAMES}", "WEIGHTS"),
    "--backend": _define_option("the inference backend (default: the fastest)", choices=BACKENDS),
    "--backend (test)": _define_option("the inference backend (default: torch)", choices=BACKENDS),
    "--tile": _define_option(
        "also search large frames in full-size tiles; slower", action="store_true"
    ),
    "--format": _define_option("what to write (default: onnx)", choices=EXPORT_FORMATS),
    "--seconds": _define_option("how long to time each backend (default: 3)", "S", type=float),
    "--weights (start)": _define_option(
        f"start from a checkpoint, a Darknet file or one of: {_BUNDLED_NAMES}", "FILE"
    ),
    "--config": _define_option(
        "the model's config, if it uses modules from other packages", "FILE"
    ),
    "--epochs": _define_option("passes over the data (default: the model's)", "N", type=int),
    "--batch-size": _define_option(
        "images per step and process (default: the model's)", "N", type=int
    ),
    "--lr": _define_option("the peak learning rate (default: the model's)", "RATE", type=float),
    "--size": _define_option(
        "the network's input size, in multiples of 32", "WxH", type=parse_size
    ),
    "--split": _define_option("the split to use, such as train, val or test", "NAME"),
    "--count": _define_option("the number of anchors (default: 5)", "K", type=int),
    "--min-score": _define_option(
        f"the score threshold (default: {DEFAULT_MIN_SCORE})", "S", type=float
    ),
    "--resume": _define_option("resume the run in --out, or the newest run", action="store_true"),
    "--device": _define_option("cpu, cuda or cuda:N (default: the fastest available)", "NAME"),
    "--seed": _define_option("the random seed (default: 0)", "N", type=int),
    "--no-draw": _define_option("write no images or video", dest="draw", action="store_false"),
    "--out": _define_option("the output directory (default: a new one in work_dirs)", "DIR"),
    "--out (file)": _define_option(
        "the file to write (default: in a new work_dirs directory)", "FILE.py"
    ),
    "--overwrite": _define_option("replace existing results in --out", action="store_true"),
    "--json": _define_option("print the result as JSON, and nothing else", action="store_true"),
}
