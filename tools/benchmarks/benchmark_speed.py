"""Time `mmship track` beside `yolo track` on OpenVINO, on one video from a fixed camera.

Each command runs on the video and on its first frames. The frame rate and the CPU time are from
the difference between the two runs, so they exclude start-up. Export the peer's model first:

    yolo export model=yolo26n.pt format=openvino imgsz=544,960
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av

from mmship.cli.options import parse_size

STARTUP_FRAME_COUNT = 30
# Offline, and without OpenVINO's telemetry.
ENVIRONMENT = {**os.environ, "YOLO_OFFLINE": "true", "CI": "true"}
COCO_BOAT_LABEL = 8
# Runs the command, and then prints its number of key frames.
COUNTING_SCRIPT = """
from unittest.mock import Mock
from mmship.cli.main import main
from mmship.pipeline.scheduler import DetectionScheduler
update, counter = DetectionScheduler.update, Mock()
DetectionScheduler.update = lambda *arguments: (counter(), update(*arguments))
assert main() == 0
print(counter.call_count)
"""


type CommandBuilder = Callable[[Path], list[object]]


@dataclass(frozen=True)
class Clip:
    path: Path
    frame_count: int


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_mb: float
    stdout: str


def run_command(arguments: Sequence[object], directory: Path) -> Usage:
    with (directory / "stdout").open("w+") as stdout, (directory / "stderr").open("w+") as stderr:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, arguments)), stdout=stdout, stderr=stderr, cwd=directory, env=ENVIRONMENT
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start
    if process.returncode:
        raise SystemExit(f"{arguments} failed:\n{(directory / 'stderr').read_text()}")
    cpu_seconds, output = usage.ru_utime + usage.ru_stime, (directory / "stdout").read_text()
    return Usage(wall_seconds, cpu_seconds, usage.ru_maxrss / 1024, output)


def run_median(arguments: Sequence[object], directory: Path, rounds: int) -> Usage:
    usages = [run_command(arguments, directory) for _ in range(rounds)]
    return sorted(usages, key=lambda usage: usage.wall_seconds)[rounds // 2]


def copy_packets(source: Path, path: Path, frame_count: int) -> Clip:
    """Copy the first `frame_count` frames without encoding them again."""
    with av.open(source) as reader, av.open(path, "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        packets = (packet for packet in reader.demux(video=0) if packet.size)
        count = 0
        for packet in islice(packets, frame_count):
            packet.stream = stream
            writer.mux(packet)
            count += 1
    return Clip(path, count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--line", required=True, help="X1,Y1,X2,Y2")
    parser.add_argument("--size", type=parse_size, default=(960, 544))
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--yolo", type=Path, help="the `yolo` command, in its own environment")
    parser.add_argument("--yolo-model", type=Path, default="yolo26n_openvino_model")
    parser.add_argument("--rounds", type=int, default=3, help="for mmship's default schedule")
    parser.add_argument(
        "--dense-frames", type=int, default=150, help="for the runs that detect in every frame"
    )
    args = parser.parse_args()
    with TemporaryDirectory() as directory:
        compare_commands(args, Path(directory))


def compare_commands(args: argparse.Namespace, directory: Path) -> None:
    full_clip, short_clip, startup_clip = (
        copy_packets(args.video, directory / f"{count}.mp4", count)
        for count in (10**9, args.dense_frames, STARTUP_FRAME_COUNT)
    )
    width, height = args.size

    def print_row(name: str, build_command: CommandBuilder, clip: Clip, rounds: int = 1) -> None:
        startup, usage = (
            run_median(build_command(path), directory, rounds)
            for path in (startup_clip.path, clip.path)
        )
        frame_count = clip.frame_count - startup_clip.frame_count
        fps = frame_count / (usage.wall_seconds - startup.wall_seconds)
        cpu_ms = 1000 * (usage.cpu_seconds - startup.cpu_seconds) / frame_count
        print(
            f"| {name} | {clip.frame_count} | {fps:.1f} | {cpu_ms:.1f} "
            f"| {usage.wall_seconds:.1f} | {usage.peak_mb:.0f} |",
            flush=True,
        )

    def build_mmship(*options: object) -> CommandBuilder:
        common = ["--line", args.line, "--size", f"{width}x{height}", "--device", "cpu", "--json"]
        common += ["--weights", args.weights.absolute()] if args.weights else []
        return lambda path: [sys.executable, "-m", "mmship", "track", path, *common, *options]

    print("| Command | Frames | Frames/s | CPU ms/frame | Total s | Peak MB |")
    print("|---|---|---|---|---|---|")
    # This run also fills the compilation caches.
    arguments = build_mmship("--no-draw")(full_clip.path)[3:]
    output = run_command([sys.executable, "-c", COUNTING_SCRIPT, *arguments], directory).stdout
    summary, key_frame_count = map(json.loads, output.splitlines())
    print_row("mmship track --no-draw", build_mmship("--no-draw"), full_clip, args.rounds)
    print_row("mmship track", build_mmship(), full_clip)
    dense_options = ("--no-draw", "--detect-every", "1")
    print_row(f"mmship track {' '.join(dense_options)}", build_mmship(*dense_options), short_clip)
    interval = summary["frames"] / key_frame_count

    if args.yolo:
        yolo = args.yolo.absolute()
        settings = [f"model={args.yolo_model.absolute()}", f"imgsz={height},{width}", "device=cpu"]
        settings += [f"classes={COCO_BOAT_LABEL}", "save=False", "verbose=False"]

        def build_yolo(stride: int) -> CommandBuilder:
            return lambda path: [yolo, "track", f"source={path}", f"vid_stride={stride}", *settings]

        run_command(build_yolo(STARTUP_FRAME_COUNT)(startup_clip.path), directory)
        print_row("yolo track", build_yolo(1), short_clip)
        print_row(
            f"yolo track vid_stride={round(interval)}", build_yolo(round(interval)), full_clip
        )
    counts = [(line["left"], line["right"]) for line in summary["lines"]]
    print(f"\nmmship: 1 key frame in {interval:.1f}, {summary['ships']} ships, crossings {counts}")


if __name__ == "__main__":
    main()
