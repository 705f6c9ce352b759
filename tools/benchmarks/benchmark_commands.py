"""Time each command and its Python function on rendered inputs, with start-up and peak memory."""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from mmship.cli.parser import build_parser
from mmship.io.video.writer import open_video_writer
from mmship.synthetic.scenes import render_dataset, render_video_frames

# Image count, video frame size and frame count.
SIZES = {"small": (100, (640, 360), 25), "large": (7000, (3840, 2160), 250)}
# Command line -> the equivalent Python function.
COMMANDS = {
    "doctor": "doctor",
    "demo": "demo",
    "bench": "bench",
    "export bundled": "export",
    "config {data}": "write_config",
    "anchors {data}": "find_anchors",
    "data check {data}": "check_data",
    "data split {data}": "split_data",
    "data convert {data} --to coco": "convert_data",
    "train {data} --weights bundled --epochs 1": "train",
    "test {data}": "evaluate",
    "compare {data} --models bundled --single-class": "compare",
    "detect {data}": "detect",
    "detect {clip}": "detect",
    "track {clip}": "track",
    "follow {clip} --box {box}": "follow",
}


def render_inputs(
    directory: Path, image_count: int, frame_size: tuple[int, int], frame_count: int
) -> dict[str, object]:
    counts = {"train": image_count * 4 // 5, "val": image_count // 5}
    render_dataset(directory / "data", counts, (192, 128), seed=1)
    with open_video_writer(directory / "clip.mp4", 25) as write:
        for index, image in enumerate(render_video_frames(frame_size, frame_count, seed=1)):
            write(image, index / 25)
    ferry = zip((0.03, 0.8, 0.25, 0.15), frame_size * 2, strict=True)
    box = ",".join(f"{fraction * side:.0f}" for fraction, side in ferry)
    return {"data": directory / "data", "clip": directory / "clip.mp4", "box": box}


def measure_process(directory: str, *arguments: str) -> str:
    """Use GNU time: with `wait4`, a child's peak memory would be at least this process's."""
    command = ["time", "--format=%e %M", sys.executable, *arguments]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    seconds, kilobytes = map(float, process.stderr.split()[-2:])
    return f"{seconds:.1f} s, {kilobytes / 1000:.0f} MB"


def format_python_call(arguments: list[str], function: str) -> str:
    options = vars(build_parser().parse_args(arguments))
    del options["command"]
    return f"import mmship; mmship.{function}(**{options!r})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="the first words of the commands to time")
    prefixes = tuple(parser.parse_args().only) or ""
    with TemporaryDirectory() as directory:
        small, large = (render_inputs(Path(directory, name), *size) for name, size in SIZES.items())
        measure_process(directory, "-m", "mmship", "demo")  # Fills the caches.
        print("| Command | Small | The same from Python | Large |\n|---|---|---|---|")
        for command in (command for command in COMMANDS if command.startswith(prefixes)):
            arguments, large_arguments = (
                command.format(**inputs).split() for inputs in (small, large)
            )
            cells = [
                measure_process(directory, "-m", "mmship", *arguments),
                measure_process(directory, "-c", format_python_call(arguments, COMMANDS[command])),
                measure_process(directory, "-m", "mmship", *large_arguments)
                if large_arguments != arguments
                else "",
            ]
            print(f"| `{command}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
