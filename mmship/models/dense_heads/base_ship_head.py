"""Base class of the detection heads: postprocessing of raw outputs."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.task_modules import BaseAssigner
from mmdet.registry import TASK_UTILS
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor

from mmship.inference.postprocess import Postprocessor

DEFAULT_TEST_CFG = {
    "score_thr": 0.005,
    "nms_pre": 1000,
    "min_bbox_size": 0,
    "nms": {"type": "nms", "iou_threshold": 0.45},
    "max_per_img": 100,
    "vote_iou": None,
}


def build_postprocessor(test_cfg: dict[str, Any]) -> Postprocessor:
    settings: dict[str, Any] = {**DEFAULT_TEST_CFG, **test_cfg}
    if (nms_type := settings["nms"].get("type", "nms")) != "nms":
        raise ValueError(f"test_cfg.nms.type must be 'nms', got {nms_type!r}")
    return Postprocessor(
        min_score=settings["score_thr"],
        max_candidates=settings["nms_pre"],
        max_iou=settings["nms"]["iou_threshold"],
        max_detections=settings["max_per_img"],
        vote_iou=settings["vote_iou"],
        min_side=settings["min_bbox_size"],
    )


def build_assigner(train_cfg: dict[str, Any] | None, default_type: str) -> Any:
    """Build the assigner of `train_cfg`; reject one inherited from a replaced MMDetection head."""
    assigner = TASK_UTILS.build((train_cfg or {}).get("assigner", {"type": default_type}))
    if isinstance(assigner, BaseAssigner):
        raise ValueError(
            f"{type(assigner).__name__} is for MMDetection's heads; "
            "add train_cfg=dict(_delete_=True) to the model"
        )
    return assigner


class BaseShipHead(BaseDenseHead):
    """A head that decodes boxes in the graph and shares its postprocessing with exported models.

    Args:
        test_cfg: Overrides `DEFAULT_TEST_CFG`.
    """

    def __init__(self, test_cfg: dict[str, Any] | None, init_cfg: dict[str, Any]) -> None:
        super().__init__(init_cfg)
        self.test_cfg = ConfigDict({**DEFAULT_TEST_CFG, **(test_cfg or {})})
        build_postprocessor(self.test_cfg)  # Reject invalid settings before training starts.

    @abstractmethod
    def decode_predictions(self, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return float32 xyxy boxes (B, N, 4) in input pixels, and scores (B, N, num_classes)."""

    def predict_by_feat(
        self,
        outputs: Sequence[Tensor],
        batch_img_metas: Sequence[dict[str, Any]],
        cfg: ConfigDict | None = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> list[InstanceData]:
        postprocessor = build_postprocessor(cfg or self.test_cfg)
        postprocessor = postprocessor if with_nms else replace(postprocessor, max_iou=None)
        batch_bboxes, batch_scores = (
            tensor.numpy(force=True) for tensor in self.decode_predictions(outputs)
        )
        results = []
        for bboxes, scores, img_meta in zip(
            batch_bboxes, batch_scores, batch_img_metas, strict=True
        ):
            height, width = img_meta["img_shape"][:2]
            x_scale, y_scale = img_meta["scale_factor"] if rescale else (1, 1)
            original_size = width / x_scale, height / y_scale
            if rescale and "ori_shape" in img_meta:  # Then `img_shape` may include padding.
                original_size = img_meta["ori_shape"][1::-1]
                width, height = original_size[0] * x_scale, original_size[1] * y_scale
            detections = postprocessor(bboxes, scores, (width, height), tuple(original_size))
            pred_instances = InstanceData(
                bboxes=torch.from_numpy(detections.boxes).float(),
                scores=torch.from_numpy(detections.scores),
                labels=torch.from_numpy(detections.labels),
            )
            results.append(pred_instances.to(outputs[0].device))
        return results
