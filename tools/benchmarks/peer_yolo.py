"""Ultralytics' side of `benchmark_detect.py`. It runs in an environment without mmship."""

import json
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.utils._pytree import tree_map_only
from ultralytics import YOLO
from ultralytics.nn.tasks import BaseModel
from ultralytics.utils.nms import non_max_suppression

COCO_BOAT_CLASS = 8


def use_bfloat16() -> None:
    """Ultralytics has mixed precision only for a GPU. This adds bfloat16 autocast on a CPU."""
    original_predict = BaseModel._predict_once

    def predict(self: BaseModel, x: torch.Tensor, *args: object, **options: object) -> object:
        if not self.training or len(x) == 1:
            return original_predict(self, x, *args, **options)
        with torch.autocast("cpu", torch.bfloat16):
            outputs = original_predict(
                self, x.contiguous(memory_format=torch.channels_last), *args, **options
            )
        return tree_map_only(torch.Tensor, torch.Tensor.float, outputs)

    BaseModel._predict_once = predict


def train(model: str, data: str, image_paths: list[str], **options: object) -> dict[str, object]:
    """Train with the default recipe. Return each epoch's seconds and the last model's boxes."""
    yolo, timestamps = YOLO(model), []
    if options.pop("bf16", False):
        use_bfloat16()
    for event in ("on_train_start", "on_fit_epoch_end"):
        yolo.add_callback(event, lambda _: timestamps.append(time.perf_counter()))
    yolo.train(data=data, plots=False, cache="ram", **options)
    last = YOLO(yolo.trainer.last)
    results = (
        last(path, conf=0.001, imgsz=options["imgsz"], verbose=False) for path in image_paths
    )
    seconds = np.diff(timestamps)[: options["epochs"]].tolist()
    return {"seconds": seconds, "boxes": [result.boxes.data.tolist() for (result,) in results]}


def export(model: str, size: list[int]) -> str:
    return str(YOLO(model).export(format="openvino", imgsz=size[::-1]))


def build_cpu_runner(model: str, size: list[int], image: np.ndarray):
    import openvino

    directory = Path(export(model, size))
    settings = {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    compiled = openvino.Core().compile_model(next(directory.glob("*.xml")), "CPU", settings)
    request = compiled.create_infer_request()
    batch = np.ascontiguousarray(image.transpose(2, 0, 1)[None]) / np.float32(255)
    torch.set_num_threads(1)  # Its idle threads would spin on the cores that OpenVINO needs.
    return lambda: non_max_suppression(torch.from_numpy(request.infer(batch, share_inputs=True)[0]))


def build_gpu_runner(model: str, size: list[int], image: np.ndarray):
    """Ultralytics has no CUDA graphs of its own. Capture one, as its fastest backend."""
    network = YOLO(model).model.fuse().eval().half().to("cuda", memory_format=torch.channels_last)
    inputs = torch.from_numpy(image[None])
    batch, graph = inputs.cuda(), torch.cuda.CUDAGraph()

    def forward() -> torch.Tensor:
        return network(batch.permute(0, 3, 1, 2).half() / 255)[0]

    forward()
    with torch.cuda.graph(graph):
        output = forward()

    def run() -> torch.Tensor:
        batch.copy_(inputs, non_blocking=True)
        graph.replay()
        return non_max_suppression(output)[0].cpu()

    return run


@torch.inference_mode()
def measure_latency(
    model: str, size: list[int], image_path: str, device: str, call_count: int
) -> list[float]:
    """Return the seconds of each call in one round. The network is cached for the next."""
    if model not in _RUNNERS:
        image = cv2.resize(cv2.imread(image_path, cv2.IMREAD_COLOR_RGB), size)
        _RUNNERS[model] = (build_cpu_runner if device == "cpu" else build_gpu_runner)(
            model, size, image
        )
    timestamps = [time.perf_counter()]
    for _ in range(call_count):
        _RUNNERS[model]()
        timestamps.append(time.perf_counter())
    return np.diff(timestamps).tolist()


def detect_boats(model: str, array_path: str, min_score: float) -> list[list[float]]:
    """Return x1, y1, x2, y2 and score for COCO's class `boat`, at 960 pixels."""
    if model not in _RUNNERS:
        _RUNNERS[model] = YOLO(model)
    options = {"imgsz": 960, "conf": min_score, "classes": [COCO_BOAT_CLASS], "verbose": False}
    (result,) = _RUNNERS[model](np.load(array_path), **options)
    return result.boxes.data[:, :5].tolist()


_RUNNERS = {}

if __name__ == "__main__":
    jobs = {
        "train": train,
        "export": export,
        "latency": measure_latency,
        "detect_boats": detect_boats,
    }
    for line in sys.stdin:
        job, options = json.loads(line)
        result = jobs[job](**options)
        print(f"\nRESULT {json.dumps(result)}", flush=True)
