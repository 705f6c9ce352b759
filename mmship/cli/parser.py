"""The commands, and which options each takes."""

__lazy_modules__ = ["difflib"]

import argparse
import difflib
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import mmship
from mmship.cli.options import OPTIONS
from mmship.io.urls import redact_url

EXAMPLES = """examples:
  mmship demo
  mmship detect harbor.mp4
  mmship track rtsp://camera/stream --line 960,1080,960,0
  mmship train my-images --weights bundled --epochs 40
  mmship compare my-images --models compact,faster-rcnn,fcos
  mmship detect harbor.jpg --weights work_dirs/train-1/best.pth
  mmship follow harbor.mp4 --box 410,220,96,40"""


_OUTPUT_OPTIONS = ("--out", "--overwrite", "--json")
_TRAINING_OPTIONS = (
    "data (several)",
    "--model",
    "--backbone",
    "--val-data",
    "--train-split",
    "--labels",
    "--single-class",
    "--epochs",
    "--size",
    "--batch-size",
    "--lr",
    "--seed",
)
_INFERENCE_OPTIONS = ("--weights", "--size", "--device", "--config")
_VIDEO_OPTIONS = ("--fps", "--ca-file", "--duration", "--video-limit", "--no-draw")
COMMANDS = {
    "demo": (
        "Detect, track and count the ships in a rendered scene",
        "--device",
        "--seed",
        *_OUTPUT_OPTIONS,
    ),
    "config": (
        "Write an MMDetection config for a dataset",
        *_TRAINING_OPTIONS,
        "--out (file)",
        *_OUTPUT_OPTIONS[1:],
    ),
    "train": (
        "Train a detector",
        *_TRAINING_OPTIONS,
        "--weights (start)",
        "--resume",
        "--device",
        *_OUTPUT_OPTIONS,
    ),
    "test": (
        "Evaluate a detector on labeled images",
        "data",
        *_INFERENCE_OPTIONS,
        "--split",
        "--labels",
        "--single-class",
        "--tile",
        "--backend (test)",
        "--no-draw",
        *_OUTPUT_OPTIONS,
    ),
    "compare": (
        "Train and evaluate several detectors with the same settings",
        "data",
        "--models",
        "--labels",
        "--single-class",
        "--epochs (compare)",
        "--size",
        "--batch-size",
        "--seed",
        "--resume",
        "--device",
        *_OUTPUT_OPTIONS,
    ),
    "data": ("Check, split or convert a dataset",),
    "data check": (
        "List a dataset's problems",
        "data",
        "--labels",
        "--strict",
        "--no-draw",
        *_OUTPUT_OPTIONS,
    ),
    "data split": (
        "Copy a dataset with new splits that keep adjacent frames together",
        "data",
        "--val",
        "--test",
        "--to (split)",
        "--labels",
        "--seed",
        "--out",
        "--json",
    ),
    "data convert": ("Copy a dataset into a format", "data", "--to", "--labels", "--out", "--json"),
    "anchors": (
        "Cluster a dataset's boxes into anchors",
        "data",
        "--count",
        "--size",
        "--split",
        "--labels",
        "--seed",
        "--no-draw",
        *_OUTPUT_OPTIONS,
    ),
    "detect": (
        "Detect ships in images, videos and streams",
        "sources",
        *_INFERENCE_OPTIONS,
        "--min-score",
        "--tile",
        "--backend",
        *_VIDEO_OPTIONS,
        *_OUTPUT_OPTIONS,
    ),
    "track": (
        "Track and count every ship in a video or stream",
        "source (several)",
        "--line",
        "--mask",
        *_INFERENCE_OPTIONS,
        "--min-score (track)",
        "--tile",
        "--backend",
        "--detect-every",
        "--detections",
        "--truth (tracks)",
        "--start-time",
        "--no-video",
        *_VIDEO_OPTIONS,
        "--resume (track)",
        *_OUTPUT_OPTIONS,
    ),
    "follow": (
        "Follow one ship through a video",
        "source",
        "--box",
        "--tracker",
        "--truth",
        "--seed",
        *_VIDEO_OPTIONS,
        *_OUTPUT_OPTIONS,
    ),
    "export": (
        "Write a model as ONNX or OpenVINO IR",
        "weights",
        "--format",
        "--size",
        "--config",
        *_OUTPUT_OPTIONS,
    ),
    "bench": ("Time a model on each backend", *_INFERENCE_OPTIONS, "--seconds", *_OUTPUT_OPTIONS),
    "doctor": ("Report the installed stack", "--json"),
}


class _Parser(argparse.ArgumentParser):
    _arguments: Sequence[str] = ()

    def error(self, message: str) -> NoReturn:
        super().error(redact_credentials(message, self._arguments))

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        """Reject unknown options here: argparse would print their values and suggest no name."""
        self._arguments = sys.argv[1:] if args is None else args
        options, unknown = super().parse_known_args(args, namespace)
        for name in (text.partition("=")[0] for text in unknown if text.startswith("--")):
            matches = difflib.get_close_matches(name, self._option_string_actions, 1, 0.75)
            hint = f"; maybe you meant {matches[0]}?" if matches else ""
            self.error(f"unknown option {redact_url(name)}{hint}")
        for name in (text[:2] for text in unknown if text.startswith("-")):
            self.error(f"unknown option {name}")
        if isinstance(getattr(options, "source", None), list):  # Options may separate recordings.
            options.source += unknown
            return options, []
        return options, unknown


def redact_credentials(message: str, arguments: Sequence[str]) -> str:
    """Redact URL credentials in `message`: any of the `arguments` may be a stream URL."""
    values = [text.partition("=")[2] for text in arguments if text.startswith("--")]
    for argument in sorted([*arguments, *values], key=len, reverse=True):
        if (redacted := redact_url(argument)) != argument:
            for variant in (argument, repr(argument)[1:-1], str(Path(argument))):
                message = message.replace(variant, redacted)
    return re.sub(r"\S+://\S+@", lambda match: redact_url(match[0]), message)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="mmship",
        description=mmship.__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"mmship {mmship.__version__}")
    groups = {"": parser.add_subparsers(required=True, metavar="COMMAND")}
    for full_name, (summary, *options) in COMMANDS.items():
        group, _, name = full_name.rpartition(" ")
        # Options that are not given stay unset, so that the function's defaults apply.
        command = groups[group].add_parser(
            name, help=summary, description=f"{summary}.", argument_default=argparse.SUPPRESS
        )
        command.set_defaults(command=full_name)
        if not options:
            groups[name] = command.add_subparsers(required=True, metavar="COMMAND")
        for option in options:
            command.add_argument(option.split()[0], **OPTIONS[option])
    return parser
