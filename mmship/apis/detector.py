"""`mmship.Detector`: backend selection and inference."""

__lazy_modules__ = [
    "mmship.deploy.cuda_backend",
    "mmship.deploy.export",
    "mmship.deploy.exportable_model",
    "mmship.deploy.model_loader",
    "mmship.deploy.torch_backend",
    "mmship.engine.device",
]

import hashlib
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import mmship
from mmship.deploy.cuda_backend import CudaGraphBackend
from mmship.deploy.export import verify_export, write_onnx
from mmship.deploy.exportable_model import ExportableDetector
from mmship.deploy.model_loader import load_model
from mmship.deploy.torch_backend import TorchBackend
from mmship.engine.device import choose_device
from mmship.inference.backend import Backend, BackendError, is_cuda_available
from mmship.inference.bundled_weights import BUNDLED_CHECKPOINTS, resolve_weights_path
from mmship.inference.metadata import ExportMetadata
from mmship.inference.model_cache import get_cache_directory
from mmship.inference.openvino_backend import OpenVINOBackend, is_export
from mmship.inference.postprocess import CLASS_AGNOSTIC_NMS_IOU, apply_nms
from mmship.inference.predictor import Predictor
from mmship.inference.preprocess import Preprocessor
from mmship.inference.tiling import detect_tiled
from mmship.structures.bbox import Array, Size
from mmship.structures.instances import Detections
from mmship.utils.constants import BACKENDS, BUNDLED_WEIGHTS_NAME, MAX_WEIGHTS_MB
from mmship.utils.errors import InputError, NotDeployableError
from mmship.utils.fileio import PathLike, require_file
from mmship.utils.logging import logger
from mmship.utils.validation import check_device, check_input_size, check_range

DEFAULT_TILE_SIZE = (960, 544)  # For the torch backend, whose input size is in its pipeline.
# From this `min_score` on, a ship keeps only its top class. AP needs the other classes too.
CLASS_AGNOSTIC_MIN_SCORE = 0.1


class Detector:
    """Detects ships in images in memory. It is thread-safe.

    Args:
        weights: A `best.pth`, an export, an MMDetection checkpoint or a bundled model's name.
        min_score: The score threshold. By default the model's own, which suits evaluation.
        size: The network input (width, height). By default the validation size.
        config: A config file that replaces the stored one, for a model with custom modules.
        backend: "openvino", "cuda" or "torch". By default the fastest for the model and device.
        tile: Also run an image that is larger than the input as full-resolution tiles.
        parallel: Optimize OpenVINO for the throughput of concurrent calls and batches.

    Attributes:
        classes: The class names that a result's `labels` index.
        backend: The name of the backend in use. It changes to "torch" if "cuda" fails.
    """

    def __init__(
        self,
        weights: PathLike = BUNDLED_WEIGHTS_NAME,
        *,
        min_score: float | None = None,
        size: Size | None = None,
        device: str | None = None,
        config: PathLike | None = None,
        backend: str | None = None,
        tile: bool = False,
        parallel: bool = False,
    ) -> None:
        check_input_size(size)
        check_range("min-score", min_score, 0, 1)
        path, size = resolve_weights_path(weights), size and (size[0], size[1])
        self.min_score = min_score or 0.0
        self.backend = _choose_backend(path, backend, device, config)
        self._load_model = lambda: load_model(path, config, size, min_score)
        self._device, self._fallback_lock = device, threading.Lock()
        self._predictor: Predictor | TorchBackend
        input_size = size
        try:
            if self.backend == "torch":
                self._use_torch_backend()
            else:
                network, metadata = load_backend(path, self.backend, device, config, parallel)
                metadata = metadata.apply_overrides(size, min_score)
                self._predictor, self.classes = Predictor(network, metadata), metadata.classes
                input_size = metadata.preprocessor.size
        except NotDeployableError:
            if backend:
                raise
            self._use_torch_backend()
        except BackendError as error:
            self._fall_back(error)
        self._tile_size = (input_size or DEFAULT_TILE_SIZE) if tile else None

    def __call__(self, image: Array) -> Detections:
        """Return the detections in an 8-bit BGR image, in its pixels, by descending score."""
        return self.detect_batch([image])[0]

    def detect_batch(self, images: Iterable[Array]) -> list[Detections]:
        """Return what a call returns for each image, in order. The sizes may differ."""
        images = list(images)
        for image in images:
            if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
                raise InputError(f"expected an 8-bit BGR image, not {image.dtype} {image.shape}")
        if self._tile_size:
            results = [detect_tiled(self._predict, image, self._tile_size) for image in images]
        else:
            results = self._predict(images)
        return list(map(self._filter_detections, results))

    def _predict(self, images: Sequence[Array]) -> list[Detections]:
        try:
            return self._predictor.detect_batch(images)
        except BackendError as error:
            self._fall_back(error)
        return self._predictor.detect_batch(images)

    def _fall_back(self, error: BackendError) -> None:
        with self._fallback_lock:  # Several threads can fail at once.
            if self.backend != "torch":
                logger.warning("Using the torch backend, as the cuda backend failed: %s", error)
                self._use_torch_backend()

    def _use_torch_backend(self) -> None:
        loaded = self._load_model()
        self._predictor, self.classes = TorchBackend(loaded, self._device), loaded.classes
        self.backend = "torch"

    @property
    def preprocessor(self) -> Preprocessor | None:
        """How an image is resized, or None with `tile` or the torch backend."""
        if self._tile_size or not isinstance(self._predictor, Predictor):
            return None
        return self._predictor.metadata.preprocessor

    def _filter_detections(self, detections: Detections) -> Detections:
        detections = detections.filter_by_score(self.min_score)
        if self.min_score >= CLASS_AGNOSTIC_MIN_SCORE and len(self.classes) > 1:
            return apply_nms(detections, CLASS_AGNOSTIC_NMS_IOU, class_agnostic=True)
        return detections


def _choose_backend(
    path: Path, backend: str | None, device: str | None, config: PathLike | None
) -> str:
    check_device(device)
    require_file(path, MAX_WEIGHTS_MB)
    if backend not in (None, *BACKENDS):
        raise InputError(f"backend {backend!r}: expected one of {', '.join(BACKENDS)}")
    if is_export(path):
        if config or backend not in (None, "openvino") or device not in (None, "cpu"):
            raise InputError(
                f"{path}: an export runs only with OpenVINO on the CPU, with no config"
            )
        return "openvino"
    if device and backend == ("cuda" if device == "cpu" else "openvino"):
        raise InputError(f"backend {backend!r}: does not run on device {device!r}")
    if backend or config:  # A config's code can change, so convert its model only on request.
        return backend or "torch"
    return "cuda" if (device != "cpu" if device else is_cuda_available()) else "openvino"


def load_backend(
    path: Path,
    backend: str,
    device: str | None,
    config: PathLike | None = None,
    parallel: bool = False,
) -> tuple[Backend, ExportMetadata]:
    if backend == "cuda":
        cuda_device = choose_device(device or "cuda")
        exportable = ExportableDetector(load_model(path, config))
        return CudaGraphBackend(exportable, cuda_device), exportable.metadata
    if path in BUNDLED_CHECKPOINTS.values() and not config:
        path = path.with_suffix(".onnx")
    if is_export(path):
        network = OpenVINOBackend(path, parallel=parallel)
    else:
        network = _load_converted(path, config, parallel)
    return network, network.metadata


def _load_converted(path: Path, config: PathLike | None, parallel: bool) -> OpenVINOBackend:
    """Load the checkpoint's cached export, converting it first if that is missing or corrupt."""
    cache_directory = None if config else get_cache_directory()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    name = f"converted-{mmship.__version__}-{digest}.onnx"
    if cache_directory and (cache_directory / name).exists():
        with suppress(InputError):
            return OpenVINOBackend(cache_directory / name, parallel=parallel)
    exportable = ExportableDetector(load_model(path, config))
    logger.info(
        "Converting %s for OpenVINO%s", path, "; the result is cached" if cache_directory else ""
    )
    with TemporaryDirectory(dir=cache_directory) as temporary_directory:
        temporary_path = Path(temporary_directory, name)
        write_onnx(exportable, path, temporary_path)
        verify_export(exportable, path, temporary_path)
        return OpenVINOBackend(
            temporary_path.replace(cache_directory / name) if cache_directory else temporary_path,
            parallel=parallel,
        )
