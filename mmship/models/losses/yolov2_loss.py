"""The loss of Ren et al., Eq. 7: YOLOv2's squared errors, with DIoU in place of IoU."""

from dataclasses import dataclass

import torch
from mmdet.registry import MODELS
from mmengine.dist import get_world_size
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from mmship.models.utils.bbox_overlaps import OVERLAP_MEASURES, compute_bbox_overlaps

CLASS_LOSSES = ("squared", "cross_entropy")


@dataclass(frozen=True, slots=True)
class Predictions:
    """The predictions of N priors in each of B images."""

    offsets: Tensor  # (B, N, 4): sigmoid(tx), sigmoid(ty), tw, th
    boxes: Tensor  # (B, N, 4)
    objectness: Tensor  # (B, N), in [0, 1]
    class_logits: Tensor  # (B, N, num_classes)


@dataclass(frozen=True, slots=True)
class Targets:
    """The M assigned ground truth boxes of a batch, and all boxes for the background test."""

    image_indices: Tensor  # (M,)
    prior_indices: Tensor  # (M,)
    offsets: Tensor  # (M, 4)
    boxes: Tensor  # (M, 4)
    labels: Tensor  # (M,)
    area_ratios: Tensor  # (M,): box area / image area
    all_boxes: Tensor  # (B, G, 4), padded with empty boxes
    ignored_boxes: Tensor  # (B, I, 4), padded with empty boxes


@MODELS.register_module()
class YOLOv2Loss(nn.Module):
    """Half of Eq. 7, summed per image and averaged over the batch, as Darknet scales it.

    This is not the usual 1 - DIoU box loss. The overlap measure serves only as the background
    test and as the objectness target.

    Args:
        measure: "iou", "giou" or "diou".
        class_loss: "squared" as in Eq. 7, or "cross_entropy", which has Darknet's gradient.
        background_threshold: An unassigned prior with this overlap to any box is ignored.
        prior_images: The prior term applies to this many training images.
        favour_small_boxes: Scale each box term by 2 - w * h, as pjreddie's Darknet does.
    """

    images_seen: Tensor

    def __init__(
        self,
        *,
        measure: str = "diou",
        class_loss: str = "squared",
        background_threshold: float = 0.6,
        noobj_weight: float = 1.0,
        obj_weight: float = 5.0,
        coord_weight: float = 1.0,
        class_weight: float = 1.0,
        prior_weight: float = 0.01,
        prior_images: int = 12_800,
        favour_small_boxes: bool = False,
    ) -> None:
        super().__init__()
        for name, value, allowed in (
            ("measure", measure, OVERLAP_MEASURES),
            ("class_loss", class_loss, CLASS_LOSSES),
        ):
            if value not in allowed:
                raise ValueError(f"{name} must be one of {', '.join(allowed)}, got {value!r}")
        self.measure = measure
        self.class_loss = class_loss
        self.background_threshold = background_threshold
        self.prior_images = prior_images
        self.favour_small_boxes = favour_small_boxes
        self.weights = {
            "noobj": noobj_weight,
            "prior": prior_weight,
            "coord": coord_weight,
            "obj": obj_weight,
            "class": class_weight,
        }
        self.register_buffer("images_seen", torch.tensor(0))  # A buffer is restored on resume.

    def forward(self, predictions: Predictions, targets: Targets) -> dict[str, Tensor]:
        batch_size = len(predictions.boxes)
        matched = (targets.image_indices, targets.prior_indices)
        unmatched = torch.ones_like(predictions.objectness, dtype=torch.bool)
        unmatched[matched] = False

        with torch.no_grad():
            overlaps = compute_bbox_overlaps(
                predictions.boxes[:, :, None], targets.all_boxes[:, None], self.measure
            )
            background = unmatched & ~(overlaps >= self.background_threshold).any(dim=2)
            # An ignored region can be too large for any prediction to reach that overlap.
            centers = (predictions.boxes[:, :, None, :2] + predictions.boxes[:, :, None, 2:]) / 2
            low, high = targets.ignored_boxes[:, None].split(2, dim=3)
            background &= ~((low < centers) & (centers < high)).all(dim=3).any(dim=2)
            # GIoU and DIoU can be negative, and objectness cannot.
            objectness_targets = compute_bbox_overlaps(
                predictions.boxes[matched], targets.boxes, self.measure
            ).clamp(min=0)
            prior_mask = unmatched & (self.images_seen < self.prior_images)
            if self.training:
                self.images_seen += batch_size * get_world_size()

        prior_offsets = predictions.offsets.new_tensor([0.5, 0.5, 0, 0])
        box_scale = (2 - targets.area_ratios)[:, None] if self.favour_small_boxes else 1
        terms = {
            "noobj": background * predictions.objectness**2,
            "prior": prior_mask[..., None] * (prior_offsets - predictions.offsets) ** 2,
            "coord": box_scale * (targets.offsets - predictions.offsets[matched]) ** 2,
            "obj": (objectness_targets - predictions.objectness[matched]) ** 2,
            "class": self._compute_class_term(predictions.class_logits[matched], targets.labels),
        }
        return {
            f"loss_{name}": self.weights[name] * term.sum() / (2 * batch_size)
            for name, term in terms.items()
        }

    def _compute_class_term(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.class_loss == "cross_entropy":
            # Doubled, so that after the halving its gradient is Darknet's p - onehot.
            return 2 * cross_entropy(logits, labels, reduction="none")
        return (one_hot(labels, logits.shape[1]) - logits.softmax(dim=1)) ** 2
