"""Task-aligned assignment (Feng et al., TOOD), for a whole batch at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from mmdet.registry import TASK_UTILS
from torch import Tensor

from mmship.models.utils.bbox_overlaps import compute_bbox_overlaps

type Level = tuple[int, int, int]  # stride, rows, columns


@dataclass(frozen=True, slots=True)
class Assignment:
    """The K candidate priors of each of G ground truth boxes."""

    prior_indices: Tensor  # (G, K): flat indices, ordered by image, level, row and column
    target_scores: Tensor  # (G, K): the classification target; 0 if not assigned


@TASK_UTILS.register_module()
class AlignedAssigner:
    """Assigns each ground truth box the priors with the highest alignment of score and IoU.

    Only priors near a box's center are candidates, so the cost depends on the number of boxes and
    not on the image size. No operation synchronizes with the GPU.

    Args:
        top: The maximum number of priors per box.
        reach: The radius of the candidate window around the center, in cells of each level.
        alpha, beta: The alignment metric is score ** alpha * IoU ** beta.
        min_side: The minimum box side for candidate selection, in strides of the finest level.
            Otherwise a small box could lie between grid points and have no candidate.
        slack: The padding of both boxes for the IoU, in pixels per side. Without it, an error of
            one pixel halves the IoU of a tiny box.
        target_slack: The padding for the IoU that becomes the target score; by default `slack`.
            At 0, a tiny box that would not match at test time learns a low score.
    """

    def __init__(
        self,
        top: int = 8,
        reach: int = 2,
        alpha: float = 0.25,
        beta: float = 3.0,
        min_side: float = 2.0,
        slack: float = 4.0,
        target_slack: float | None = None,
    ) -> None:
        if top < 1 or min(reach, alpha, beta, min_side, slack, target_slack or 0) < 0:
            raise ValueError(
                f"top must be at least 1 (got {top}), and all other arguments at least 0"
            )
        self.top = top
        self.reach = reach
        self.alpha = alpha
        self.beta = beta
        self.min_side = min_side
        self.slack = slack
        self.target_slack = slack if target_slack is None else target_slack

    @torch.no_grad()
    def assign(
        self,
        pred_bboxes: Tensor,
        cls_logits: Tensor,
        levels: Sequence[Level],
        gt_bboxes: Tensor,
        gt_labels: Tensor,
        image_indices: Tensor,
    ) -> Assignment:
        """Assign predicted boxes (B * N, 4) and logits (B * N, num_classes) to `gt_bboxes` (G, 4).

        `image_indices` (G,) is the batch index of each box. The label -1 marks an ignored box.
        G may be 0.
        """
        prior_indices, is_valid = self._find_candidates(gt_bboxes, image_indices, levels)
        pairs = pred_bboxes[prior_indices], gt_bboxes[:, None]
        ious = _compute_padded_iou(*pairs, self.slack)
        scores = cls_logits[prior_indices, gt_labels[:, None]].sigmoid().clamp(min=1e-6)
        alignment = scores**self.alpha * ious**self.beta * (is_valid & (gt_labels[:, None] >= 0))
        topk = alignment.topk(min(self.top, alignment.shape[1]))
        is_assigned = torch.zeros_like(is_valid).scatter(1, topk.indices, topk.values > 0)

        # A prior selected by several boxes is assigned to the one with the highest IoU.
        ious = ious * is_assigned
        max_ious = ious.new_zeros(len(pred_bboxes)).scatter_reduce(
            0, prior_indices.flatten(), ious.flatten(), "amax"
        )
        is_assigned &= ious == max_ious[prior_indices]
        alignment = alignment * is_assigned
        best_iou = (_compute_padded_iou(*pairs, self.target_slack) * is_assigned).amax(
            1, keepdim=True
        )
        return Assignment(
            prior_indices, alignment / alignment.amax(1, keepdim=True).clamp(min=1e-30) * best_iou
        )

    def _find_candidates(
        self, gt_bboxes: Tensor, image_indices: Tensor, levels: Sequence[Level]
    ) -> tuple[Tensor, Tensor]:
        """Return candidate prior indices (G, K), and a mask of those inside the grid and box."""
        centers = (gt_bboxes[:, :2] + gt_bboxes[:, 2:]) / 2
        half_sizes = (gt_bboxes[:, 2:] - gt_bboxes[:, :2]).clamp(
            min=self.min_side * levels[0][0]
        ) / 2
        offsets = torch.arange(-self.reach, self.reach + 1, device=gt_bboxes.device)
        first_indices = image_indices * sum(
            row_count * column_count for _, row_count, column_count in levels
        )
        prior_indices, is_valid = [], []
        for stride, row_count, column_count in levels:
            grid_positions = (centers / stride).long()[..., None] + offsets  # (G, x or y, steps)
            is_inside = ((grid_positions + 0.5) * stride - centers[..., None]).abs() <= half_sizes[
                ..., None
            ]
            x, y = (
                grid_positions[:, 0].clamp(0, column_count - 1),
                grid_positions[:, 1].clamp(0, row_count - 1),
            )
            is_x_valid, is_y_valid = (
                is_inside[:, 0] & (x == grid_positions[:, 0]),
                is_inside[:, 1] & (y == grid_positions[:, 1]),
            )
            prior_indices.append(
                first_indices[:, None] + (y[:, :, None] * column_count + x[:, None]).flatten(1)
            )
            is_valid.append((is_y_valid[:, :, None] & is_x_valid[:, None]).flatten(1))
            first_indices = first_indices + row_count * column_count
        return torch.cat(prior_indices, dim=1), torch.cat(is_valid, dim=1)


def _compute_padded_iou(bboxes1: Tensor, bboxes2: Tensor, margin: float) -> Tensor:
    bboxes1, bboxes2 = (
        torch.cat([x[..., :2] - margin, x[..., 2:] + margin], dim=-1) for x in (bboxes1, bboxes2)
    )
    return compute_bbox_overlaps(bboxes1, bboxes2).clamp(1e-3, 1)
