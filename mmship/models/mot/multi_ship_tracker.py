"""The multi-object tracker with any MMDetection detector, for `test_tracking.py`."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from mmdet.models import BaseMOTModel
from mmdet.registry import MODELS
from mmdet.structures import TrackDataSample
from mmengine.dataset import Compose, pseudo_collate
from mmengine.structures import InstanceData
from torch import Tensor

from mmship.models.sot.single_ship_tracker import tensor_to_image
from mmship.structures.instances import Detections
from mmship.tracking.mot.config import TrackerConfig
from mmship.tracking.mot.tracker import Tracker
from mmship.utils.errors import InputError


@MODELS.register_module()
class MultiShipTracker(BaseMOTModel):
    """Takes frames as (1, T, 3, H, W) BGR in 0..255, and sets `pred_track_instances` on each.

    The detector runs with its own preprocessor.

    Args:
        detector: Any detector's `model`.
        pipeline: Its test pipeline.
        tracker: The arguments of `mmship.Tracker`. Its `config` is a dict of `TrackerConfig`
            fields, as in `dict(min_score=0.5, config=dict(max_coast_seconds=1))`.
    """

    def __init__(
        self,
        detector: dict[str, Any],
        pipeline: Sequence[dict[str, Any]],
        tracker: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.detector = MODELS.build(detector)
        self.pipeline = Compose([step for step in pipeline if "Load" not in step["type"]])
        self.tracker_options = dict(tracker or {})
        self.tracker_options["config"] = TrackerConfig.from_dict(
            self.tracker_options.get("config", {})
        )
        self.tracker = Tracker(**self.tracker_options)
        self.unloaded_parameters = {name for name, _ in self.detector.named_parameters()}
        self.detector.register_load_state_dict_pre_hook(self._record_loaded_parameters)

    def _record_loaded_parameters(
        self, detector: Any, state_dict: dict[str, Any], prefix: str, *_: Any
    ) -> None:
        for name, tensor in detector.named_parameters():
            if getattr(state_dict.get(prefix + name), "shape", None) == tensor.shape:
                self.unloaded_parameters.discard(name)

    def predict(self, inputs: Any, data_samples: list[TrackDataSample]) -> list[TrackDataSample]:
        if self.unloaded_parameters:  # MMDetection's tool would continue with random weights.
            raise InputError(
                f"the detector has no weights for {min(self.unloaded_parameters)}; "
                "give --detector a checkpoint of this model, with as many classes"
            )
        for image, frame in zip(inputs[0], data_samples[0].video_data_samples, strict=True):
            if frame.frame_id == 0:
                self.tracker = Tracker(**self.tracker_options)
            frame.pred_track_instances = self._track_frame(image, frame)
        return data_samples

    def _track_frame(self, image: Tensor, frame: Any) -> InstanceData:
        array = np.ascontiguousarray(tensor_to_image(image))
        shape = array.shape[:2]
        packed = self.pipeline({"img": array, "img_shape": shape, "ori_shape": shape})
        instances = self.detector.test_step(pseudo_collate([packed]))[0].pred_instances.numpy()
        detections = Detections(instances.bboxes, instances.labels, instances.scores)
        tracks = self.tracker.update(array, detections, frame.get("time"))
        return InstanceData(
            bboxes=torch.from_numpy(tracks.boxes / np.tile(frame.get("scale_factor", (1, 1)), 2)),
            labels=torch.from_numpy(tracks.labels),
            scores=torch.from_numpy(tracks.scores),
            instances_id=torch.from_numpy(tracks.ids),
        )

    def loss(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("train the detector by itself; the tracker has no weights")
