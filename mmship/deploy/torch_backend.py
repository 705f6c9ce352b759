"""Inference through the model's `test_step`, as in MMDetection's tools."""

import threading
from collections.abc import Sequence
from typing import Any

import torch
from mmengine.dataset import pseudo_collate

from mmship.deploy.model_loader import LoadedModel
from mmship.engine.device import choose_device
from mmship.evaluation.metrics.detection_metric import to_detections
from mmship.structures.bbox import Array
from mmship.structures.instances import Detections


class TorchBackend:
    """Runs any detector through its pipeline and `test_step` in float32."""

    def __init__(self, loaded: LoadedModel, device: str | None) -> None:
        self._pipeline = loaded.pipeline
        self.model = loaded.model.to(choose_device(device))
        self._lock = threading.Lock()  # Torch already parallelizes each call.

    def preprocess(self, image: Array) -> dict[str, Any]:
        shape = image.shape[:2]
        packed = self._pipeline({"img": image, "img_shape": shape, "ori_shape": shape})
        return pseudo_collate([packed])

    @torch.inference_mode()
    def __call__(self, image: Array) -> Detections:
        with self._lock:
            (sample,) = self.model.test_step(self.preprocess(image))
        return to_detections(sample.pred_instances)

    def detect_batch(self, images: Sequence[Array]) -> list[Detections]:
        """Run at batch size 1: padding to a common size would change the detections."""
        return list(map(self, images))
