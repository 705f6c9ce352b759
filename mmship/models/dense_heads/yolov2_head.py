"""YOLOv2's output layers, on one level or several."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.model import bias_init_with_prob
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mmship.models.dense_heads.base_ship_head import BaseShipHead, build_assigner
from mmship.models.layers.darknet_layers import get_darknet_init_cfg, scale_width
from mmship.models.losses.yolov2_loss import Predictions, Targets
from mmship.models.task_modules.prior_generators.anchor_grid import AnchorGrid

# The paper's anchors, converted from 32-pixel cells to input pixels.
SEASHIPS_ANCHORS = (
    ((31.4, 14.6), (66.7, 26.6)),
    ((117.9, 44.7), (203.9, 63.9), (283.2, 105.5)),
)


@MODELS.register_module()
class YOLOv2Head(BaseShipHead):
    """One linear 1x1 convolution per level. Each anchor has tx, ty, tw, th, to and class logits.

    Args:
        in_channels: The channels of each level, before `widen_factor` scales them.
        anchors: For each level, its anchors' (width, height) in input pixels.
        loss: The config of a `YOLOv2Loss`.
        initial_objectness: The objectness of every prior at initialization. Darknet's is 0.5.
        train_cfg: May contain an `assigner`.
        test_cfg: See `BaseShipHead`.
    """

    def __init__(
        self,
        num_classes: int,
        *,
        in_channels: Sequence[int] = (128, 1024),
        strides: Sequence[int] = (16, 32),
        anchors: Sequence[Sequence[Sequence[float]]] = SEASHIPS_ANCHORS,
        widen_factor: float = 1.0,
        loss: dict[str, Any] | None = None,
        initial_objectness: float = 0.5,
        train_cfg: dict[str, Any] | None = None,
        test_cfg: dict[str, Any] | None = None,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(test_cfg, init_cfg or get_darknet_init_cfg())
        if not len(in_channels) == len(strides) == len(anchors):
            raise ValueError("in_channels, strides and anchors need one entry for each level")
        self.num_classes = num_classes
        self.strides = strides
        self.anchors = anchors
        self.initial_objectness = initial_objectness
        self.outputs = nn.ModuleList(
            nn.Conv2d(scale_width(channels, widen_factor), len(sizes) * (5 + num_classes), 1)
            for channels, sizes in zip(in_channels, anchors, strict=True)
        )
        self.criterion = MODELS.build({"type": "YOLOv2Loss", **(loss or {})})
        self.assigner = build_assigner(train_cfg, "YOLOv2Assigner")

    def init_weights(self) -> None:
        super().init_weights()
        for output in self.outputs.children():
            objectness = output.get_parameter("bias")[4 :: 5 + self.num_classes]
            nn.init.constant_(objectness, bias_init_with_prob(self.initial_objectness))

    def forward(self, feats: Sequence[Tensor]) -> tuple[list[Tensor]]:
        return ([output(x) for output, x in zip(self.outputs, feats, strict=True)],)

    def decode(self, outputs: Sequence[Tensor]) -> tuple[Predictions, AnchorGrid]:
        """Concatenate the levels and decode them in float32; box areas overflow float16."""
        featmap_sizes = [output.shape[2:] for output in outputs]
        anchor_grid = AnchorGrid(self.anchors, self.strides, featmap_sizes, outputs[0].device)
        flat_outputs = [
            output.unflatten(1, (-1, 5 + self.num_classes)).permute(0, 1, 3, 4, 2).flatten(1, 3)
            for output in outputs
        ]
        raw_predictions = torch.cat(flat_outputs, dim=1).float()  # (B, N, 5 + num_classes)
        offsets = torch.cat([raw_predictions[..., :2].sigmoid(), raw_predictions[..., 2:4]], dim=2)
        boxes = anchor_grid.decode(offsets.detach())
        return Predictions(
            offsets, boxes, raw_predictions[..., 4].sigmoid(), raw_predictions[..., 5:]
        ), anchor_grid

    def loss_by_feat(
        self,
        outputs: Sequence[Tensor],
        batch_gt_instances: Sequence[InstanceData],
        batch_img_metas: Sequence[dict[str, Any]],
        batch_gt_instances_ignore: Sequence[InstanceData | None] | None = None,
    ) -> dict[str, Tensor]:
        with torch.autocast(outputs[0].device.type, enabled=False):
            predictions, anchor_grid = self.decode(outputs)
            ignored = batch_gt_instances_ignore or [None] * len(batch_gt_instances)
            input_area = outputs[0].shape[2] * outputs[0].shape[3] * self.strides[0] ** 2
            targets = self._build_targets(batch_gt_instances, ignored, anchor_grid, input_area)
            return self.criterion(predictions, targets)

    def _build_targets(
        self,
        batch_gt_instances: Sequence[InstanceData],
        ignored: Sequence[InstanceData | None],
        anchor_grid: AnchorGrid,
        input_area: int,
    ) -> Targets:
        gt_bboxes = torch.cat([gt_instances.bboxes for gt_instances in batch_gt_instances]).float()
        gt_labels = torch.cat([gt_instances.labels for gt_instances in batch_gt_instances])
        image_indices = torch.repeat_interleave(
            gt_labels.new_tensor([len(gt_instances) for gt_instances in batch_gt_instances])
        )
        gt_indices, prior_indices = self.assigner.assign(gt_bboxes, image_indices, anchor_grid)
        gt_bboxes = gt_bboxes[gt_indices]
        ignored_boxes = [instances.bboxes if instances else gt_bboxes[:0] for instances in ignored]
        all_boxes = [
            torch.cat([gt_instances.bboxes, boxes])
            for gt_instances, boxes in zip(batch_gt_instances, ignored_boxes, strict=True)
        ]
        return Targets(
            image_indices=image_indices[gt_indices],
            prior_indices=prior_indices,
            offsets=anchor_grid.encode(gt_bboxes, prior_indices),
            boxes=gt_bboxes,
            labels=gt_labels[gt_indices],
            area_ratios=(gt_bboxes[:, 2:] - gt_bboxes[:, :2]).prod(dim=1) / input_area,
            all_boxes=pad_sequence(all_boxes, batch_first=True).float(),
            ignored_boxes=pad_sequence(ignored_boxes, batch_first=True).float(),
        )

    def decode_predictions(self, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        predictions, _ = self.decode(outputs)
        cls_scores = predictions.class_logits.softmax(dim=2)
        return predictions.boxes, predictions.objectness[..., None] * cls_scores
