"""Average precision as an MMEngine metric."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmdet.structures.bbox import get_box_tensor
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from mmship.evaluation.functional.mean_ap import AP_METRIC_NAMES, evaluate_detections
from mmship.evaluation.metrics.annotation_store import find_annotation
from mmship.structures.bbox import Array
from mmship.structures.instances import Detections, GroundTruth
from mmship.utils.errors import InputError


@METRICS.register_module()
class ShipMetric(BaseMetric):
    """COCO's AP50 and AP, and VOC's 11-point and all-point mAP, in percent and per class.

    The ground truth of a `ShipDataset` comes from its label files. That of another dataset comes
    from the data samples, so its pipeline must load annotations after it resizes. Ignored boxes
    are COCO crowds for COCO's APs, and difficult boxes for VOC's.
    """

    default_prefix = "ship"

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for index, sample in enumerate(data_samples):
            if annotation := find_annotation(sample.get("img_path") or ""):
                ground_truth = annotation.get_ground_truth(self.dataset_meta["classes"])
            elif sample.get("flip"):
                ground_truth = _to_ground_truth(_find_unflipped_view(data_batch, index) or sample)
            else:
                ground_truth = _to_ground_truth(sample)
            self.results.append((to_detections(sample["pred_instances"]), ground_truth))

    def compute_metrics(self, results: list[tuple[Detections, GroundTruth]]) -> dict[str, float]:
        scores = evaluate_detections(results, self.dataset_meta["classes"])
        print_log(f"\n{scores}", "current")
        metrics = {key: getattr(scores, key) for key in AP_METRIC_NAMES}
        for name, class_scores in scores.classes.items():
            if class_scores.boxes:
                metrics |= {f"{name}_{key}": getattr(class_scores, key) for key in AP_METRIC_NAMES}
        return metrics


def to_detections(instances: Any) -> Detections:
    """Convert MMDetection's `pred_instances` to NumPy arrays."""
    return Detections(*_get_boxes_and_labels(instances), instances["scores"].float().cpu().numpy())


def _find_unflipped_view(data_batch: Any, index: int) -> dict[str, Any] | None:
    """Under test-time augmentation, a batch holds a list of samples for each view."""
    views = data_batch["data_samples"] if data_batch else []
    samples = (view[index].to_dict() for view in views if isinstance(view, list | tuple))
    return next((sample for sample in samples if not sample.get("flip")), None)


def _to_ground_truth(sample: dict[str, Any]) -> GroundTruth:
    if "gt_instances" not in sample:
        raise InputError(
            f"{sample.get('img_path')}: has no ground truth; ShipMetric needs a ShipDataset with "
            "test_mode=True that contains this image, or gt_instances in the data sample"
        )
    boxes, labels = _get_boxes_and_labels(sample["gt_instances"])
    ignored_boxes, ignored_labels = _get_boxes_and_labels(sample.get("ignored_instances", {}))
    return GroundTruth(
        np.concatenate([boxes, ignored_boxes]),
        np.concatenate([labels, ignored_labels]),
        difficult=np.repeat([False, True], [len(boxes), len(ignored_boxes)]),
    )


def _get_boxes_and_labels(instances: Any) -> tuple[Array, Array]:
    if "bboxes" not in instances:
        return np.empty((0, 4)), np.empty(0, np.int64)
    boxes = get_box_tensor(instances["bboxes"])
    return boxes.cpu().double().numpy(), instances["labels"].cpu().numpy()
