"""One model of a comparison: its training, loading and cached detections."""

__lazy_modules__ = [
    "mmship.config_tools.builder",
    "mmship.config_tools.traversal",
    "mmship.deploy.model_loader",
    "mmship.deploy.torch_backend",
]

import ctypes
import hashlib
import json
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmship.annotations.sample import ImageAnnotation, get_class_key
from mmship.config_tools.builder import find_config, read_config
from mmship.config_tools.traversal import get_initial_checkpoint
from mmship.deploy.model_loader import LoadedModel, load_model
from mmship.deploy.torch_backend import TorchBackend
from mmship.inference.bundled_weights import BUNDLED_CHECKPOINTS, resolve_weights_path
from mmship.inference.postprocess import CLASS_AGNOSTIC_NMS_IOU, apply_nms
from mmship.io.image import read_image
from mmship.structures.bbox import Array
from mmship.structures.instances import Detections
from mmship.utils.concurrency import map_in_threads
from mmship.utils.constants import MODEL_NAMES
from mmship.utils.errors import InputError, MMShipError
from mmship.utils.fileio import PathLike, require_file, write_atomically, write_json
from mmship.utils.logging import create_progress_bar, logger

EVAL_SCORE_THRESHOLD = 0.001  # For all models. MMDetection's default of 0.05 lowers AP.
_PR_SET_PDEATHSIG = 1  # From Linux's prctl.h.
_DIGEST_FILE = "entrant.json"
_DETECTIONS_FILE = "found.npz"
MODEL_ENTRY_FILES = (_DIGEST_FILE, _DETECTIONS_FILE)


@dataclass(frozen=True, slots=True)
class ModelEntry:
    """`source` is a config to train, or a trained checkpoint."""

    name: str
    source: Path
    directory: Path

    @property
    def needs_training(self) -> bool:
        return self.source.suffix == ".py"

    @property
    def weights(self) -> Path:
        return self.directory / "best.pth" if self.needs_training else self.source

    def describe_initial_weights(self) -> str:
        """Describe the initialization, for the report."""
        if not self.needs_training:
            return "trained elsewhere"
        checkpoint = get_initial_checkpoint(read_config(self.directory / "config.py"))
        return (
            f"pretrained: {str(checkpoint).rpartition('/')[2]}" if checkpoint else "random weights"
        )

    def prepare(self, training_options: Mapping[str, Any]) -> None:
        """Start or resume training, in a subprocess so that a crash affects no other model."""
        digest, path = {"sha256": self._compute_digest()}, self.directory / _DIGEST_FILE
        is_current = path.exists() and json.loads(path.read_bytes()) == digest
        if not is_current:
            if any(self.directory.glob("*.pth")):
                raise InputError(
                    f"{self.directory}: was trained from another version of {self.source}"
                )
            (self.directory / _DETECTIONS_FILE).unlink(missing_ok=True)
            write_json(path, digest)
        if self.needs_training and not (self.directory / "metrics.json").exists():
            logger.info("Training %s", self.name)
            has_checkpoint = any(self.directory.glob("epoch_*.pth"))
            start_options = (
                {"resume": True} if has_checkpoint else {"model": self.source, "overwrite": True}
            )
            _run_training({**training_options, **start_options, "out": self.directory})

    def load(self, min_score: float) -> LoadedModel:
        if self.needs_training:
            return load_model(self.weights, self.directory / "config.py", min_score=min_score)
        return _load_checkpoint_model(self.source, min_score)

    def detect(
        self, annotations: Sequence[ImageAnnotation], classes: Sequence[str], device: str | None
    ) -> list[Detections]:
        """Return each image's detections, with labels that index `classes`. They are cached."""
        if not (path := self.directory / _DETECTIONS_FILE).exists():
            loaded = self.load(EVAL_SCORE_THRESHOLD)
            label_map = _map_labels(self.source, loaded.classes, classes)
            backend, rows = TorchBackend(loaded, device), []
            paths = [annotation.image_path for annotation in annotations]
            results = map_in_threads(lambda path: backend(read_image(path)), paths)
            for result in create_progress_bar(results, f"scoring {self.name}", len(paths)):
                result = Detections(result.boxes, label_map[result.labels], result.scores)
                result = result[np.argsort(-result.scores, kind="stable")]
                if len(classes) == 1 < len(loaded.classes):
                    result = apply_nms(result, CLASS_AGNOSTIC_NMS_IOU)
                rows.append(np.column_stack([result.boxes, result.labels, result.scores]))
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                np.savez(file, rows=np.vstack(rows), ends=np.cumsum([len(r) for r in rows]))
        with np.load(path) as stored:
            rows = np.split(stored["rows"], stored["ends"][:-1])
        cached = (Detections(r[:, :4], r[:, 4].astype(np.int64), r[:, 5]) for r in rows)
        return [detections[detections.labels >= 0] for detections in cached]

    def _compute_digest(self) -> str:
        if self.needs_training:  # Include its `_base_` files.
            return hashlib.sha256(repr(read_config(self.source).to_dict()).encode()).hexdigest()
        with self.source.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def check_checkpoint_classes(path: Path, classes: Sequence[str]) -> None:
    """Raise `InputError` if the checkpoint cannot be evaluated on a dataset with `classes`."""
    try:
        loaded = _load_checkpoint_model(path, EVAL_SCORE_THRESHOLD)
    except Exception:  # That fails only this model, when it is evaluated.
        return
    _map_labels(path, loaded.classes, classes)


def _load_checkpoint_model(path: Path, min_score: float) -> LoadedModel:
    """Load with the stored config or, if that fails, with the one in the same directory."""
    try:
        return load_model(path, min_score=min_score)
    except InputError:
        same_stem = path.with_suffix(".py")
        configs = [same_stem] if same_stem.is_file() else list(path.parent.glob("*.py"))
        if len(configs) != 1 or b"model" not in configs[0].read_bytes():
            raise
    return load_model(path, configs[0], min_score=min_score)


def _map_labels(path: Path, model_classes: Sequence[str], classes: Sequence[str]) -> Array:
    """Map the model's labels to the dataset's by class name, with -1 for no match."""
    labels = {get_class_key(name): label for label, name in enumerate(classes)}
    label_map = np.array([labels.get(get_class_key(name), -1) for name in model_classes])
    if (label_map >= 0).any():
        return label_map
    if len(classes) > 1:
        raise InputError(
            f"{path}: none of its classes ({', '.join(model_classes[:8])}) is in the dataset "
            f"({', '.join(classes[:8])}); --single-class compares without classes"
        )
    return np.zeros_like(label_map)


def resolve_model_paths(models: Sequence[PathLike]) -> dict[str, Path]:
    """Map a unique, valid directory name to each model's config or checkpoint."""
    paths: dict[str, Path] = {}
    for model in dict.fromkeys(map(str, models)):
        is_weights = model in BUNDLED_CHECKPOINTS or Path(model).suffix not in ("", ".py")
        require_file(path := resolve_weights_path(model) if is_weights else find_config(model))
        name = model if model in (*MODEL_NAMES, *BUNDLED_CHECKPOINTS) else path.stem
        if name.casefold() in map(str.casefold, paths) or re.fullmatch(r"best|epoch_\d+", name):
            name = f"{path.resolve().parent.name}-{name}"
        name = re.sub(r"^\.|[/\\\0-\x1f]", "_", name)
        if name.casefold() in map(str.casefold, paths):
            raise InputError(f"{model}: duplicate model name {name}; rename one file")
        paths[name] = path
    return paths


def _make_parent_death_hook() -> Callable[[], Any] | None:
    """Return a `preexec_fn` that kills the child with its parent, releasing its directory lock."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)


def _run_training(options: Mapping[str, Any]) -> None:
    arguments = [sys.executable, "-P", "-m", "mmship", "train", "--json"]
    for name, value in options.items():
        if name != "data" and value is not None and value is not False:
            text = "{}x{}".format(*value) if name == "size" else value
            arguments.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={text}"))
    cause = "no message"
    with subprocess.Popen(
        [*arguments, "--", options["data"]],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        preexec_fn=_make_parent_death_hook(),
    ) as process:
        try:
            for line in filter(None, map(str.rstrip, process.stderr or ())):
                logger.info("  %s", line)
                cause = line.removeprefix("mmship: ")
        except BaseException:
            process.terminate()
            raise
    if exit_code := process.returncode:
        raise MMShipError(cause if exit_code > 0 else f"training was killed by signal {-exit_code}")
