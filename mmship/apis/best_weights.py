"""Evaluation of a run's `best.pth`, which starts as the initial weights when fine-tuning."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmship.annotations.sample import ImageAnnotation
from mmship.apis.detector import Detector
from mmship.apis.evaluate import evaluate_detector
from mmship.config_tools.traversal import set_input_size
from mmship.engine.checkpoint import get_stored_config, read_checkpoint, write_checkpoint
from mmship.evaluation.functional.mean_ap import DetectionScores
from mmship.utils.errors import InputError
from mmship.utils.logging import logger


def write_initial_best_weights(
    run_directory: Path,
    config: Config,
    model: Any,
    annotations: Sequence[ImageAnnotation],
    device: str | None,
) -> None:
    """Write `config.load_from` as `best.pth` of epoch 0, with its scores on `annotations`.

    It keeps its own input size, anchors and NMS settings, with which `mmship test` scores it.
    """
    if not (name := config.get("load_from")) or not Path(name).is_file():
        return
    checkpoint = read_checkpoint(Path(name))
    if _get_shapes(checkpoint.state_dict) != _get_shapes(model.state_dict()):
        logger.info("Not validating %s: its layers or class count differ from the model's", name)
        return
    model.load_state_dict(checkpoint.state_dict)
    initial_config = config.to_dict()
    with suppress(InputError):  # Without a usable config of its own, it runs with the model's.
        stored_config = get_stored_config(checkpoint, Path(name))
        pipeline = stored_config["test_pipeline"]
        if size := config.trained_with.get("size"):
            set_input_size(pipeline, size)
        test_dataloader = {"dataset": {"pipeline": pipeline}}
        initial_config |= {"model": stored_config["model"], "test_dataloader": test_dataloader}

    path = run_directory / "best.pth"
    classes = config.val_dataloader.dataset.metainfo.classes
    write_checkpoint(path, model, initial_config, classes, {"epoch": 0})
    scores = evaluate_best_weights(run_directory, annotations, device)
    stored_scores = {"ap50": float(scores.ap50), "ap": float(scores.ap), "epoch": 0}
    write_checkpoint(path, model, initial_config, classes, stored_scores)
    logger.info("Initial weights: val AP50 %.1f, AP %.1f", scores.ap50, scores.ap)


def evaluate_best_weights(
    run_directory: Path, annotations: Sequence[ImageAnnotation], device: str | None
) -> DetectionScores:
    path = run_directory / "best.pth"
    config_path = None
    try:
        get_stored_config(read_checkpoint(path), path)
    except InputError:  # The model has modules that only its config file may import.
        config_path = run_directory / "config.py"
    detector = Detector(path, device=device, config=config_path, backend="torch")
    return evaluate_detector(detector, annotations)


def _get_shapes(state_dict: dict[str, Any]) -> dict[str, Any]:
    return {name: getattr(tensor, "shape", None) for name, tensor in state_dict.items()}
