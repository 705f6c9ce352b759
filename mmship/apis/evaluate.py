"""`mmship test`: evaluate a detector on labeled images."""

__lazy_modules__ = ["mmship.visualization.plots"]

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmship.annotations.loader import open_dataset
from mmship.annotations.sample import (
    SINGLE_CLASS_NAME,
    ImageAnnotation,
    get_class_key,
    get_class_names,
)
from mmship.apis.detector import Detector
from mmship.evaluation.functional.mean_ap import DetectionScores, evaluate_detections
from mmship.inference.bundled_weights import resolve_weights_path
from mmship.inference.openvino_backend import is_export
from mmship.io.image import read_image
from mmship.structures.bbox import Size
from mmship.utils.concurrency import map_in_threads
from mmship.utils.constants import BUNDLED_WEIGHTS_NAME
from mmship.utils.fileio import PathLike, write_json
from mmship.utils.logging import create_progress_bar, logger
from mmship.utils.output_directory import (
    check_replaceable,
    create_output_directory,
    lock_output_directories,
)
from mmship.visualization.plots import plot_precision_recall

METRICS_FILE = "metrics.json"
PLOT_FILE = "precision-recall.png"
EVALUATION_FILES = (METRICS_FILE, PLOT_FILE)


@dataclass(frozen=True, slots=True)
class Evaluation:
    split: str
    scores: DetectionScores
    folder: Path

    def as_dict(self) -> dict[str, Any]:
        return {"split": self.split, **self.scores.as_dict()}

    def save(self, *, draw: bool = True) -> None:
        write_json(self.folder / METRICS_FILE, self.as_dict())
        if draw:
            plot_precision_recall(self.folder / PLOT_FILE, self.scores)


@lock_output_directories
def evaluate(
    data: PathLike,
    weights: PathLike = BUNDLED_WEIGHTS_NAME,
    out: PathLike | None = None,
    *,
    split: str | None = None,
    labels: str | None = None,
    single_class: bool = False,
    size: Size | None = None,
    tile: bool = False,
    device: str | None = None,
    backend: str | None = None,
    config: PathLike | None = None,
    draw: bool = True,
    overwrite: bool = False,
) -> Evaluation:
    """Evaluate `weights` on a split of `data`: by default test, or val if there is no test.

    Args:
        single_class: Relabel every box as `ship`. Implied if the model's only class is `ship` and
            the data has no such class.
        backend: Defaults to torch for a checkpoint, which matches MMDetection's `test.py`.
    """
    dataset = open_dataset(data, labels)
    split = split or dataset.test_split
    annotations = dataset.read(split)
    check_replaceable([Path(out, name) for name in EVALUATION_FILES if out], [], overwrite)
    backend = backend or (None if is_export(resolve_weights_path(weights)) else "torch")
    detector = Detector(
        weights, size=size, device=device, config=config, backend=backend, tile=tile, parallel=True
    )
    class_names = get_class_names(annotations)
    if detector.classes == (SINGLE_CLASS_NAME,) and SINGLE_CLASS_NAME not in map(
        get_class_key, class_names
    ):
        logger.info(
            "The model's only class is %r, so it matches %s",
            SINGLE_CLASS_NAME,
            ", ".join(class_names),
        )
        single_class = True
    scores = evaluate_detector(
        detector, [item.to_single_class() for item in annotations] if single_class else annotations
    )
    evaluation = Evaluation(
        split, scores, create_output_directory(out, "test", EVALUATION_FILES, overwrite=overwrite)
    )
    evaluation.save(draw=draw)
    return evaluation


def evaluate_detector(
    detector: Detector, annotations: Sequence[ImageAnnotation]
) -> DetectionScores:
    ground_truths = [annotation.get_ground_truth(detector.classes) for annotation in annotations]
    detections = map_in_threads(
        lambda annotation: detector(read_image(annotation.image_path)), annotations
    )
    pairs = zip(
        create_progress_bar(detections, "scoring", len(annotations)), ground_truths, strict=True
    )
    return evaluate_detections(list(pairs), detector.classes)
