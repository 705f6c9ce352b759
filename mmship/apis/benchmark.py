"""`mmship bench`: the inference latency of each backend."""

from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import numpy as np

from mmship.apis.detector import Detector
from mmship.inference.backend import is_cuda_available
from mmship.inference.bundled_weights import resolve_weights_path
from mmship.inference.openvino_backend import is_export
from mmship.inference.timing import time_calls
from mmship.structures.bbox import Size
from mmship.synthetic.scenes import render_scene
from mmship.utils.constants import BUNDLED_WEIGHTS_NAME, DEFAULT_MIN_SCORE
from mmship.utils.errors import NotDeployableError
from mmship.utils.fileio import PathLike, write_json
from mmship.utils.logging import logger
from mmship.utils.output_directory import (
    check_replaceable,
    create_output_directory,
    lock_output_directories,
)
from mmship.utils.validation import check_device, check_range

BENCH_FILE = "bench.json"
DEFAULT_FRAME_SIZE = (1920, 1080)
WARMUP_CALL_COUNT = 3


@dataclass(frozen=True, slots=True)
class Timing:
    """Latency at batch size 1, from a decoded frame to detections."""

    backend: str
    device: str
    median_ms: float
    p90_ms: float
    fps: float
    frames: int

    def as_dict(self) -> dict[str, object]:
        """Return one entry of `timings` in `bench.json`."""
        return {
            "backend": self.backend,
            "device": self.device,
            "median_ms": self.median_ms,
            "p90_ms": self.p90_ms,
            "fps": self.fps,
            "frames": self.frames,
        }


@dataclass(frozen=True, slots=True)
class BenchReport:
    frame: Size
    timings: list[Timing]
    folder: Path

    def as_dict(self) -> dict[str, object]:
        return {"frame": self.frame, "timings": [timing.as_dict() for timing in self.timings]}


@lock_output_directories
def bench(
    weights: PathLike = BUNDLED_WEIGHTS_NAME,
    out: PathLike | None = None,
    *,
    size: Size | None = None,
    device: str | None = None,
    config: PathLike | None = None,
    seconds: float = 3.0,
    overwrite: bool = False,
) -> BenchReport:
    """Time each backend that can run `weights`, for `seconds` each.

    The frame is a rendered scene of `size`, or of 1080p with the model's own input size.
    """
    check_device(device)
    check_range("seconds", seconds, 0, 3600)
    check_replaceable([Path(out, BENCH_FILE)] if out else [], [], overwrite)
    if is_export(resolve_weights_path(weights)):
        setups = [("openvino", device or "cpu")]
    else:
        devices = [device] if device else ["cpu", "cuda"] if is_cuda_available() else ["cpu"]
        setups = [
            (backend, device_name)
            for device_name in devices
            for backend in ("openvino" if device_name == "cpu" else "cuda", "torch")
        ]

    timings = []
    for backend, device_name in setups:
        try:
            detector = Detector(
                weights,
                min_score=DEFAULT_MIN_SCORE,
                size=size,
                device=device_name,
                config=config,
                backend=backend,
            )
        except NotDeployableError as error:
            logger.info("Skipping backend %s. %s", backend, error)
            continue
        frame = render_scene(size or DEFAULT_FRAME_SIZE, np.random.default_rng(0))[0]
        time_calls(detector, repeat(frame, WARMUP_CALL_COUNT))
        if detector.backend != backend:  # It fell back to torch, which has its own row.
            continue
        durations = time_calls(detector, repeat(frame), seconds)
        median, p90 = (np.percentile(durations, [50, 90]) * 1000).tolist()
        timings.append(Timing(backend, device_name, median, p90, 1000 / median, len(durations)))
    report = BenchReport(
        size or DEFAULT_FRAME_SIZE,
        timings,
        create_output_directory(out, "bench", [BENCH_FILE], overwrite=overwrite),
    )
    write_json(report.folder / BENCH_FILE, report.as_dict())
    return report
