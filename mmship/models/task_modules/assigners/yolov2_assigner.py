"""YOLOv2's assignment of ground truth boxes to priors."""

import torch
from mmdet.registry import TASK_UTILS
from torch import Tensor
from torch.nn.functional import pad

from mmship.models.task_modules.prior_generators.anchor_grid import AnchorGrid
from mmship.models.utils.bbox_overlaps import compute_bbox_overlaps


@TASK_UTILS.register_module()
class YOLOv2Assigner:
    """Assigns each box one prior: the anchor with the highest shape IoU, in its center's cell.

    The anchors of all levels compete, so the best anchor also selects the level. If two boxes
    select one prior, the one with the lower shape IoU stays unassigned.
    """

    def assign(
        self, gt_bboxes: Tensor, image_indices: Tensor, anchor_grid: AnchorGrid
    ) -> tuple[Tensor, Tensor]:
        """Assign a batch's `gt_bboxes` (G, 4), whose batch indices are `image_indices` (G,).

        Returns:
            The indices of the assigned boxes, and the prior index of each.
        """
        gt_shapes = pad(gt_bboxes[:, 2:] - gt_bboxes[:, :2], (2, 0))
        anchor_shapes = pad(anchor_grid.anchor_sizes, (2, 0))
        ious, anchor_indices = compute_bbox_overlaps(gt_shapes[:, None], anchor_shapes).max(dim=1)
        prior_indices = anchor_grid.find_prior_indices(
            anchor_indices, (gt_bboxes[:, :2] + gt_bboxes[:, 2:]) / 2
        )

        # Sort by prior and then by descending IoU, and keep the first box of each prior.
        iou_order = ious.argsort(descending=True, stable=True)
        flat_indices, prior_order = (image_indices * len(anchor_grid) + prior_indices)[
            iou_order
        ].sort(stable=True)
        is_first = torch.ones_like(flat_indices, dtype=torch.bool)
        is_first[1:] = flat_indices[1:] != flat_indices[:-1]
        gt_indices = iou_order[prior_order][is_first]
        gt_indices = gt_indices[ious[gt_indices] > 0]  # Drops boxes with zero area.
        return gt_indices, prior_indices[gt_indices]
