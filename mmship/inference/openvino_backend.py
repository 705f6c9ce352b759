"""The OpenVINO backend, which runs an exported model on the CPU."""

import sys
import threading
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from mmship.inference.metadata import METADATA_KEY, ExportMetadata
from mmship.inference.model_cache import get_cache_directory, trim_cache
from mmship.structures.bbox import Array
from mmship.utils.errors import InputError
from mmship.utils.fileio import require_file

EXPORT_EXTENSIONS = (".onnx", ".xml")
MAX_STATIC_SHAPES = 4
DYNAMIC_SHAPE = (-1, -1, -1, 3)


@cache
def load_openvino() -> Any:
    """Import OpenVINO without its telemetry, which would open a network connection."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_module("openvino")


def is_export(path: Path) -> bool:
    return path.suffix.lower() in EXPORT_EXTENSIONS


class OpenVINOBackend:
    """A thread-safe `Backend`.

    A model compiled for a static shape is a third faster, but costs compile time and memory. So
    the first `MAX_STATIC_SHAPES` shapes are static, and the others share one dynamic-shape model.

    Args:
        parallel: Optimize for the throughput of concurrent requests instead of latency.
        force_float32: Compute in float32 even if the CPU supports bfloat16.
    """

    def __init__(self, path: Path, *, parallel: bool = False, force_float32: bool = False) -> None:
        require_file(path)
        self._path = path
        self._core = load_openvino().Core()
        try:
            self.model = self._core.read_model(path)
        except RuntimeError as error:
            hint = f", or {path.stem}.bin is missing" if path.suffix == ".xml" else ""
            raise InputError(f"{path}: not a readable model: the file is corrupt{hint}") from error
        if not self.model.has_rt_info(["framework", METADATA_KEY]):
            raise InputError(f"{path}: has no mmship metadata; create it with mmship export")
        self.metadata = ExportMetadata.from_json(
            self.model.get_rt_info(["framework", METADATA_KEY]).astype(str), path
        )
        self._settings = {
            "PERFORMANCE_HINT": "THROUGHPUT" if parallel else "LATENCY",
            "EXECUTION_MODE_HINT": "ACCURACY" if force_float32 else "PERFORMANCE",
            "ENABLE_CPU_PINNING": False,  # Decoding and other cameras need the cores too.
        }
        self._compiled: dict[tuple[int, ...], tuple[Any, list[Any]]] = {}
        self._lock = threading.Lock()

    def __call__(self, images: Array) -> tuple[Array, Array]:
        """Run one infer request per image, so that a batch needs no further compiled shape."""
        return self.infer(np.split(images, len(images)))

    def infer(self, batches: Sequence[Array]) -> tuple[Array, Array]:
        """Run batches of one shape as concurrent infer requests, and concatenate the outputs."""
        with self._lock:
            shape = batches[0].shape
            if shape not in self._compiled and len(self._compiled) >= MAX_STATIC_SHAPES:
                shape = DYNAMIC_SHAPE
            if shape not in self._compiled:
                self._compiled[shape] = self._compile(shape), []
            compiled, idle_requests = self._compiled[shape]
            requests = [
                idle_requests.pop() if idle_requests else compiled.create_infer_request()
                for _ in batches
            ]
        tensors = [
            load_openvino().Tensor(np.require(batch, None, ["C", "W"]), True) for batch in batches
        ]
        for request, tensor in zip(requests, tensors, strict=True):
            request.set_input_tensor(tensor)
        for request in requests[1:]:
            request.start_async()
        try:
            requests[0].infer(share_outputs=True)
        finally:
            for request in requests[1:]:
                request.wait()
        boxes, scores = (
            np.concatenate([request.get_output_tensor(index).data for request in requests])
            for index in range(2)
        )
        idle_requests.extend(requests)
        return boxes, scores

    def _compile(self, shape: tuple[int, ...]) -> Any:
        settings, model = dict(self._settings), self.model.clone()
        if cache_directory := get_cache_directory():
            trim_cache(cache_directory)
            settings["CACHE_DIR"] = str(cache_directory)
        try:
            model.reshape(list(shape))
            return self._core.compile_model(model, "CPU", settings)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1][:200]
            raise InputError(
                f"{self._path}: cannot compile for input shape {shape}: {cause}"
            ) from error
