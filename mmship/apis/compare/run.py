"""`mmship compare`: trains and evaluates several detectors on one dataset."""

__lazy_modules__ = [
    "mmship.deploy.profiling",
    "mmship.deploy.torch_backend",
    "mmship.engine.device",
    "mmship.visualization.comparison_report",
]

import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from mmship.annotations.loader import ConcatReader
from mmship.annotations.sample import ImageAnnotation, get_class_names
from mmship.apis.compare.model_entry import (
    MODEL_ENTRY_FILES,
    ModelEntry,
    check_checkpoint_classes,
    resolve_model_paths,
)
from mmship.apis.evaluate import EVALUATION_FILES
from mmship.apis.train import OUTPUT_FILES as TRAINING_FILES
from mmship.deploy.profiling import measure_complexity, measure_latencies
from mmship.deploy.torch_backend import TorchBackend
from mmship.engine.device import choose_device, describe_device
from mmship.evaluation.functional.error_analysis import (
    ErrorAnalysis,
    analyze_detections,
    compute_confidence_interval,
)
from mmship.io.image import read_image
from mmship.structures.bbox import Size
from mmship.utils.constants import DEFAULT_COMPARE_EPOCHS, DEFAULT_MIN_SCORE
from mmship.utils.errors import InputError, MMShipError
from mmship.utils.fileio import PathLike, write_json, write_text
from mmship.utils.output_directory import (
    create_output_directory,
    find_resume_directory,
    lock_output_directories,
)
from mmship.utils.validation import check_training_options
from mmship.visualization.comparison_report import (
    PLOT_FILES,
    format_markdown_table,
    render_comparison,
)

SETTINGS_FILE = "comparison.json"
RESULTS_FILE = "results.json"
TABLE_FILE = "results.md"
REPORT_FILE = "report.html"
OUTPUT_FILES = (SETTINGS_FILE, RESULTS_FILE, TABLE_FILE, REPORT_FILE)
TIMED_IMAGE_COUNT = 8


@dataclass(frozen=True, slots=True)
class Comparison:
    """`results` is the content of `results.json`, and `table` that of `results.md`."""

    results: dict[str, dict[str, Any]]
    table: str
    folder: Path


@lock_output_directories
def compare(
    data: PathLike,
    out: PathLike | None = None,
    *,
    models: str | Iterable[PathLike],
    labels: str | None = None,
    single_class: bool = False,
    epochs: int = DEFAULT_COMPARE_EPOCHS,
    size: Size | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Comparison:
    """Train the models that need it, score all on one split, and write a report.

    Results in `out` from a comparison with the same data and settings are reused.

    Args:
        models: Model names, config files and trained weights.
        size: The input size of every model that is trained here.
        resume: Without `out`, resume the newest comparison.
        overwrite: Discard the results in `out`.
    """
    check_training_options(epochs, size, batch_size, seed)
    sources = resolve_model_paths(models.split(",") if isinstance(models, str) else list(models))
    if not sources:
        raise InputError("no model was given")
    hardware = describe_device(choose_device(device))
    reader = ConcatReader([data], single_class, labels)
    annotations = reader.read(reader.test_split)
    needs_training = any(path.suffix == ".py" for path in sources.values())
    classes = get_class_names(_read_all_annotations(reader))
    if needs_training:
        reader.read_train_and_val()  # Report invalid data once, not once per model.
        for path in sources.values():
            if path.suffix != ".py":  # The fix, --single-class, would discard the training.
                check_checkpoint_classes(path, classes)

    training_options: dict[str, Any] = {
        "labels": labels,
        "single_class": single_class,
        "epochs": epochs,
    }
    training_options |= {"size": size and list(size), "batch_size": batch_size, "seed": seed}
    settings = training_options | {"data": _compute_dataset_digest(reader)}
    out = find_resume_directory(out, "compare", SETTINGS_FILE) if resume else out
    output_directory = _prepare_output_directory(out, settings, sources, overwrite)

    results: dict[str, dict[str, Any]] = {}
    analyses, backends = {}, {}
    ground_truths = [annotation.get_ground_truth(classes) for annotation in annotations]
    step = math.ceil(len(annotations) / TIMED_IMAGE_COUNT)
    timed_images = [read_image(annotation.image_path) for annotation in annotations[::step]]
    for name, source in sources.items():
        entry = ModelEntry(name, source, output_directory / "models" / name)
        try:
            entry.prepare(training_options | {"data": data, "device": device})
            detections = entry.detect(annotations, classes, device)
            backend = TorchBackend(entry.load(DEFAULT_MIN_SCORE), device)
            details = measure_complexity(backend, timed_images[0])
            details["start"] = entry.describe_initial_weights()
        except Exception as error:  # A user's model can raise anything.
            cause = error if isinstance(error, MMShipError) else repr(error)
            results[name] = {"status": "failed", "error": str(cause)}
            continue
        backends[name] = backend
        analyses[name] = analyze_detections(
            list(zip(detections, ground_truths, strict=True)), classes
        )
        details["weights"] = str(entry.weights)
        results[name] = {"status": "ok", **analyses[name].as_dict(), **details}
    for name, milliseconds in measure_latencies(backends, timed_images).items():
        results[name] |= {
            "latency_ms": milliseconds,
            "ap_gap_interval": _compute_ap_gap_interval(name, analyses),
        }

    table = format_markdown_table(results)
    write_json(output_directory / RESULTS_FILE, results)
    write_text(output_directory / TABLE_FILE, table + "\n")
    conditions = training_options | {"data": Path(data).resolve().name, "split": reader.test_split}
    conditions |= {"hardware": hardware, "trains": needs_training}
    write_text(
        output_directory / REPORT_FILE,
        render_comparison(output_directory, conditions, results, analyses, annotations),
    )
    return Comparison(results, table, output_directory)


def _read_all_annotations(reader: ConcatReader) -> Sequence[ImageAnnotation]:
    annotations = chain.from_iterable(reader.readers[0].read_all().values())
    return [item.to_single_class() if reader.single_class else item for item in annotations]


def _compute_dataset_digest(reader: ConcatReader) -> str:
    digest = hashlib.sha256()
    for split, annotations in reader.readers[0].read_all().items():
        for annotation in annotations:
            digest.update(
                ascii(
                    (split, annotation.image_path.name, annotation.class_names, annotation.size)
                ).encode()
            )
            digest.update(annotation.boxes.tobytes() + annotation.difficult.tobytes())
    return digest.hexdigest()


def _prepare_output_directory(
    out: PathLike | None, settings: dict[str, Any], sources: dict[str, Path], overwrite: bool
) -> Path:
    resumed = out is not None and not overwrite and Path(out, SETTINGS_FILE).is_file()
    if out and resumed:
        previous_settings = json.loads(Path(out, SETTINGS_FILE).read_bytes())
        if changed := [name for name in settings if previous_settings.get(name) != settings[name]]:
            name = changed[0]
            previous = "other data" if name == "data" else f"{name} {previous_settings.get(name)}"
            raise InputError(f"{out}: was started with {previous}; change --out or add --overwrite")
    model_files = (
        f"models/*/{name}" for name in (*MODEL_ENTRY_FILES, *TRAINING_FILES, *EVALUATION_FILES)
    )
    replaced_files = () if resumed else (*model_files, *PLOT_FILES, *OUTPUT_FILES)
    output_directory = create_output_directory(
        out, "compare", replaced_files, overwrite=overwrite, inputs=sources.values(), clear=True
    )
    write_json(output_directory / SETTINGS_FILE, settings)
    return output_directory


def _compute_ap_gap_interval(name: str, analyses: dict[str, ErrorAnalysis]) -> list[float]:
    """Return the paired bootstrap interval of the AP difference from the best model."""
    best = max(analyses.values(), key=lambda analysis: analysis.scores.ap)
    return compute_confidence_interval(
        best.bootstrap_aps[:, 1] - analyses[name].bootstrap_aps[:, 1]
    )
