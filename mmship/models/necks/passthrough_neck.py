"""YOLOv2's passthrough neck.

Layers are named by their indices in Darknet's `yolov2-voc.cfg`.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor

from mmship.models.layers.darknet_layers import (
    DARKNET_NORM_CFG,
    REORG_FUNCTIONS,
    DarknetConv,
    get_darknet_init_cfg,
    scale_width,
)


@MODELS.register_module()
class PassthroughNeck(BaseModule):
    """YOLOv2's layers 23 to 29, which fuse features at strides 16 and 32 into one at stride 32.

    Args:
        in_channels: The channels of the backbone's outputs, of which the last two are used.
        widen_factor: Scales `in_channels`, `out_channels` and all hidden layers.
        reorg: "darknet", which imported weights for layer 29 need, or "pixel_unshuffle".
    """

    def __init__(
        self,
        *,
        in_channels: Sequence[int] = (512, 1024),
        out_channels: int = 1024,
        widen_factor: float = 1.0,
        reorg: str = "darknet",
        norm_cfg: dict[str, Any] = DARKNET_NORM_CFG,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg or get_darknet_init_cfg())
        if reorg not in REORG_FUNCTIONS:
            raise ValueError(f"reorg must be one of {', '.join(REORG_FUNCTIONS)}, got {reorg!r}")
        self.reorg = REORG_FUNCTIONS[reorg]
        self.width = width = partial(scale_width, factor=widen_factor)
        self.conv = conv = partial(DarknetConv, norm_cfg=norm_cfg)
        self.layer23 = conv(width(in_channels[-1]), width(1024), 3)
        self.layer24 = conv(width(1024), width(1024), 3)
        self.layer26 = conv(width(in_channels[-2]), width(64), 1)
        self.layer29 = conv(4 * width(64) + width(1024), width(out_channels), 3)

    def forward(self, feats: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return (self.apply_passthrough(feats[-2], self.compute_deep_features(feats[-1])),)

    def compute_deep_features(self, coarse_feat: Tensor) -> Tensor:
        return self.layer24(self.layer23(coarse_feat))

    def apply_passthrough(self, middle_feat: Tensor, deep_feat: Tensor) -> Tensor:
        return self.layer29(torch.cat([self.reorg(self.layer26(middle_feat)), deep_feat], dim=1))
