"""The anchor-free head of the compact model."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.model import bias_init_with_prob
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from mmship.models.dense_heads.base_ship_head import BaseShipHead, build_assigner
from mmship.models.layers.conv_blocks import DepthwiseSeparableBlock
from mmship.models.task_modules.assigners.task_aligned_assigner import Assignment
from mmship.models.task_modules.prior_generators.anchor_grid import make_grid_points
from mmship.models.utils.bbox_overlaps import compute_bbox_overlaps

INITIAL_SCORE = 0.002
DISTANCE_UNIT_STRIDES = 2  # The unit of predicted distances, so that typical values are near 1.


@MODELS.register_module()
class CompactHead(BaseShipHead):
    """Predicts the distances to the four box edges and the class scores at each grid point.

    A distance may be negative, so a prior can predict a small box that does not contain it.

    Args:
        in_channels: The channels of each level, in order of increasing stride.
        branch_kernels: Per level, the kernel sizes of the box and class branches' own blocks.
        box_weight: The weight of the DIoU loss.
        edge_weight: The weight of the L1 loss on the edges, normalized by the box size.
        train_cfg: May contain an `assigner`.
        test_cfg: See `BaseShipHead`.
    """

    def __init__(
        self,
        num_classes: int,
        *,
        in_channels: Sequence[int] = (48, 64, 128),
        strides: Sequence[int] = (8, 16, 32),
        branch_kernels: Sequence[Sequence[int]] = ((), (3,), (5,)),
        box_weight: float = 4.0,
        edge_weight: float = 1.0,
        train_cfg: dict[str, Any] | None = None,
        test_cfg: dict[str, Any] | None = None,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(test_cfg, init_cfg or {})
        if not len(in_channels) == len(strides) == len(branch_kernels):
            raise ValueError("in_channels, strides and branch_kernels need one entry per level")
        self.num_classes = num_classes
        self.strides = strides
        self.box_weight = box_weight
        self.edge_weight = edge_weight
        levels = list(zip(in_channels, branch_kernels, strict=True))
        self.edges = nn.ModuleList(_build_branch(*level, 4, 0.5) for level in levels)
        initial_bias = bias_init_with_prob(INITIAL_SCORE)
        self.classes = nn.ModuleList(
            _build_branch(*level, num_classes, initial_bias) for level in levels
        )
        self.assigner = build_assigner(train_cfg, "AlignedAssigner")

    def forward(self, feats: Sequence[Tensor]) -> tuple[list[Tensor]]:
        """Return all levels' distances (B, 4, H, W), then their logits (B, num_classes, H, W)."""
        return (
            [
                branch(x)
                for branches in (self.edges, self.classes)
                for branch, x in zip(branches, feats, strict=True)
            ],
        )

    def decode(self, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return boxes (B, N, 4) and logits (B, N, num_classes) in float32; areas overflow fp16."""
        level_count = len(self.strides)
        distances, cls_logits = (
            torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in feats], dim=1).float()
            for feats in (outputs[:level_count], outputs[level_count:])
        )
        levels = zip(outputs, self.strides, strict=False)
        priors = torch.cat(
            [make_grid_points(x.shape[2], x.shape[3], [stride], x.device) for x, stride in levels]
        )
        centers, strides = priors[:, :2] + 0.5, priors[:, 2:]
        units = torch.cat([-strides, -strides, strides, strides], dim=1) * DISTANCE_UNIT_STRIDES
        return (centers * strides).repeat(1, 2) + distances * units, cls_logits

    def decode_predictions(self, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        bboxes, cls_logits = self.decode(outputs)
        return bboxes, cls_logits.sigmoid()

    def loss_by_feat(
        self,
        outputs: Sequence[Tensor],
        batch_gt_instances: Sequence[InstanceData],
        batch_img_metas: Sequence[dict[str, Any]],
        batch_gt_instances_ignore: Sequence[InstanceData | None] | None = None,
    ) -> dict[str, Tensor]:
        with torch.autocast(outputs[0].device.type, enabled=False):
            pred_bboxes, cls_logits = (tensor.flatten(0, 1) for tensor in self.decode(outputs))
            levels = [
                (stride, *x.shape[2:]) for stride, x in zip(self.strides, outputs, strict=False)
            ]
            gt_bboxes, gt_labels, image_indices = _concat_gt_instances(
                batch_gt_instances, batch_gt_instances_ignore or []
            )
            assignment = self.assigner.assign(
                pred_bboxes, cls_logits, levels, gt_bboxes, gt_labels, image_indices
            )
            diou_losses, l1_losses = self._compute_box_losses(
                pred_bboxes[assignment.prior_indices], gt_bboxes[:, None]
            )
            # Each ground truth box has equal weight, whatever the number and IoU of its priors.
            weights = assignment.target_scores / assignment.target_scores.sum(
                dim=1, keepdim=True
            ).clamp(min=1e-12)
            weights = weights / weights.sum().clamp(min=1)
            ignore_mask = self._find_ignored_priors(outputs, gt_bboxes, gt_labels, image_indices)
            return {
                "loss_class": self._compute_class_loss(
                    cls_logits, gt_labels, assignment, ignore_mask
                ),
                "loss_box": self.box_weight * (diou_losses * weights).sum(),
                "loss_edge": self.edge_weight * (l1_losses * weights).sum(),
            }

    def _find_ignored_priors(
        self, outputs: Sequence[Tensor], gt_bboxes: Tensor, gt_labels: Tensor, image_indices: Tensor
    ) -> Tensor:
        """Return a (B * N,) mask of the priors whose cells overlap a box with the label -1."""
        batch_size, device = len(outputs[0]), gt_bboxes.device
        is_ignored = (image_indices == torch.arange(batch_size, device=device)[:, None]) & (
            gt_labels < 0
        )
        masks = []
        for output, stride in zip(outputs, self.strides, strict=False):
            y, x = (torch.arange(count, device=device)[:, None] for count in output.shape[2:])
            x1, y1, x2, y2 = (gt_bboxes / stride).T
            rows = (y + 1 > y1) & (y < y2) & is_ignored[:, None]  # (B, H, G)
            columns = (x + 1 > x1) & (x < x2)  # (W, G)
            masks.append((rows.float() @ columns.float().T).flatten(1) > 0)
        return torch.cat(masks, dim=1).flatten()

    def _compute_class_loss(
        self, cls_logits: Tensor, gt_labels: Tensor, assignment: Assignment, ignore_mask: Tensor
    ) -> Tensor:
        """Return the binary cross-entropy with IoU targets, which ranks accurate boxes first."""
        flat_indices = (
            assignment.prior_indices * self.num_classes + gt_labels.clamp(min=0)[:, None]
        ).flatten()
        cls_targets = cls_logits.new_zeros(cls_logits.numel())
        cls_targets = cls_targets.scatter_reduce(
            0, flat_indices, assignment.target_scores.flatten(), "amax"
        ).view_as(cls_logits)

        loss_mask = ~ignore_mask[:, None] | (cls_targets > 0)
        losses = (
            binary_cross_entropy_with_logits(cls_logits, cls_targets, reduction="none") * loss_mask
        )
        return losses.sum() / assignment.target_scores.sum().clamp(min=1)

    def _compute_box_losses(self, pred_bboxes: Tensor, gt_bboxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return 1 - DIoU and the normalized L1 loss, each (G, K), for K priors of G boxes."""
        clamped_bboxes = torch.cat(
            [pred_bboxes[..., :2], pred_bboxes[..., 2:].maximum(pred_bboxes[..., :2])], 2
        )
        gt_sizes = (
            (gt_bboxes[..., 2:] - gt_bboxes[..., :2]).clamp(min=self.strides[0]).repeat(1, 1, 2)
        )
        diou = compute_bbox_overlaps(clamped_bboxes, gt_bboxes, "diou")
        return 1 - diou, ((pred_bboxes - gt_bboxes).abs() / gt_sizes).mean(dim=2)


def _build_branch(
    channels: int, kernel_sizes: Sequence[int], out_channels: int, initial_bias: float
) -> nn.Module:
    output = nn.Conv2d(channels, out_channels, 1)
    nn.init.normal_(output.weight, std=0.01)
    nn.init.constant_(output.get_parameter("bias"), initial_bias)
    return nn.Sequential(
        *(DepthwiseSeparableBlock(channels, kernel_size) for kernel_size in kernel_sizes), output
    )


def _concat_gt_instances(
    batch_gt_instances: Sequence[InstanceData],
    batch_gt_instances_ignore: Sequence[InstanceData | None],
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the batch's boxes (G, 4), labels (G,) with -1 for ignored, and image indices (G,)."""
    groups = [
        *enumerate(batch_gt_instances),
        *(
            (index, instances)
            for index, instances in enumerate(batch_gt_instances_ignore)
            if instances
        ),
    ]
    gt_bboxes = torch.cat([instances.bboxes for _, instances in groups]).float()
    gt_labels = torch.cat([instances.labels for instances in batch_gt_instances])
    gt_labels = torch.cat([gt_labels, gt_labels.new_full((len(gt_bboxes) - len(gt_labels),), -1)])
    image_indices = torch.tensor(
        [index for index, instances in groups for _ in range(len(instances))]
    ).long()
    return gt_bboxes, gt_labels, image_indices.to(gt_bboxes.device, non_blocking=True)
