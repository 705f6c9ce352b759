"""The single-object trackers as an MMEngine model, with MMTracking's interface."""

from typing import Any, NoReturn

import numpy as np
import torch
from mmdet.registry import MODELS
from mmdet.structures import TrackDataSample
from mmengine.model import BaseModel
from mmengine.structures import InstanceData
from torch import Tensor

from mmship.structures.bbox import Array, get_box_sizes, xywh_to_xyxy
from mmship.tracking.sot.tracker import Follower, SOTResult
from mmship.utils.constants import DEFAULT_TRACKER


@MODELS.register_module()
class SingleShipTracker(BaseModel):
    """Initializes on the ground-truth box of frame 0, and sets `pred_track_instances` on all.

    Inputs are one frame at a time, as (1, 1, 3, H, W) BGR in 0..255. There are no weights.
    """

    def __init__(self, tracker: str = DEFAULT_TRACKER, seed: int = 0, **options: Any) -> None:
        super().__init__(**options)
        self.follower = Follower(tracker, seed)
        # DistributedDataParallel requires at least one trainable parameter.
        self.placeholder = torch.nn.Parameter(torch.zeros(1))

    def init(self, image: Tensor, box: Tensor) -> SOTResult:
        """Initialize on a (3, H, W) frame and an (x1, y1, x2, y2) box."""
        corners = box.double().cpu().numpy()
        return self.follower.init(
            tensor_to_image(image), np.concatenate([corners[:2], get_box_sizes(corners)])
        )

    def track(self, image: Tensor) -> SOTResult:
        return self.follower.track(tensor_to_image(image))

    def predict(self, inputs: Any, data_samples: list[TrackDataSample]) -> list[TrackDataSample]:
        ((image,),), ((frame,),) = inputs, (sample.video_data_samples for sample in data_samples)
        if frame.frame_id == 0:
            result = self.init(image, frame.gt_instances.bboxes[0])
        else:
            result = self.track(image)
        frame.pred_track_instances = InstanceData(
            bboxes=torch.from_numpy(xywh_to_xyxy(np.array([result.box]))),
            scores=torch.tensor([result.quality]),
        )
        return data_samples

    def loss(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError("SingleShipTracker learns online and has no training loss")

    def forward(self, inputs: Any, data_samples: Any = None, mode: str = "predict") -> Any:
        return self.predict(inputs, data_samples) if mode == "predict" else self.loss()


def tensor_to_image(image: Tensor) -> Array:
    return image.permute(1, 2, 0).byte().cpu().numpy()
