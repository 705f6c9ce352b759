"""Exportable box decoding for MMDetection's dense heads."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from torch import Tensor

_DECODING_METHODS = ("predict", "predict_by_feat", "_predict_by_feat_single", "_bbox_post_process")


def uses_default_decoding(head: Any) -> bool:
    """Return whether `head` inherits `BaseDenseHead`'s decoding, as in RetinaNet, FCOS and SSD."""
    return (
        all(
            getattr(type(head), name, None) is getattr(BaseDenseHead, name)
            for name in _DECODING_METHODS
        )
        and not getattr(getattr(head, "loss_cls", None), "custom_cls_channels", False)
        and head.test_cfg["nms"].keys() == {"type", "iou_threshold"}
        and head.test_cfg["nms"]["type"] == "nms"
    )


def get_mmdet_test_cfg(head: Any) -> dict[str, Any]:
    """Return the head's `test_cfg`, with `nms_pre` converted from per level to all levels."""
    per_level = head.test_cfg.get("nms_pre", -1)
    candidate_count = per_level * head.prior_generator.num_levels if per_level > 0 else 1_000_000
    return {"score_thr": 0, **head.test_cfg, "nms_pre": candidate_count}


def decode_mmdet_predictions(
    head: Any,
    logits: Sequence[Tensor],
    offsets: Sequence[Tensor],
    score_factors: Sequence[Tensor] = (),
) -> tuple[Tensor, Tensor]:
    """Decode per-level outputs to boxes (B, N, 4) in input pixels and scores (B, N, classes)."""
    scores = _flatten_levels(logits, head.cls_out_channels)
    scores = scores.sigmoid() if head.use_sigmoid_cls else scores.softmax(2)[..., :-1]
    if score_factors:
        scores = scores * _flatten_levels(score_factors, 1).sigmoid()
    priors = head.prior_generator.grid_priors([x.shape[2:] for x in logits], device="cpu")
    priors = torch.cat(priors).repeat(scores.shape[0], 1)
    boxes = head.bbox_coder.decode(priors, _flatten_levels(offsets, 4).flatten(0, 1))
    return boxes.reshape(scores.shape[0], -1, 4), scores


def _flatten_levels(feats: Sequence[Tensor], channel_count: int) -> Tensor:
    return torch.cat(
        [x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, channel_count) for x in feats], dim=1
    )
