"""The semantic aggregation of Ren et al. on top of MMDetection's FPN."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import FPN
from mmdet.registry import MODELS
from mmengine.model import ModuleList
from torch import Tensor, nn
from torch.nn.functional import interpolate, leaky_relu

from mmship.models.layers.darknet_layers import apply_space_to_depth


@MODELS.register_module()
class SemanticAggregationFPN(FPN):
    """An FPN with semantic aggregation. Its arguments and output shapes are those of `FPN`.

    At each level that comes from the backbone, it concatenates the next finer features after
    space-to-depth, the level's own and the upsampled coarser ones, and adds their 1x1 convolution
    to the level. The lowest level takes its finer features from the backbone, so it is unchanged
    if `start_level` is 0. The convolutions start at zero, so FPN weights give the same outputs.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.aggregated_levels = range(0 if self.start_level else 1, len(self.lateral_convs))
        self.aggregation_convs = ModuleList(
            init_cfg={"type": "Constant", "layer": "Conv2d", "val": 0}
        )
        for level in self.aggregated_levels:
            finer_channels = self.out_channels if level else self.in_channels[self.start_level - 1]
            has_coarser = level + 1 < self.num_outs
            in_channels = 4 * finer_channels + self.out_channels * (1 + has_coarser)
            self.aggregation_convs.append(nn.Conv2d(in_channels, self.out_channels, 1))

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        feats = super().forward(inputs)
        outputs = list(feats)
        for level, conv in zip(self.aggregated_levels, self.aggregation_convs, strict=True):
            height, width = feats[level].shape[2:]
            finer_feat = feats[level - 1] if level else inputs[self.start_level - 1]
            # Its sides are odd if the input is not a multiple of this level's stride.
            finer_feat = interpolate(finer_feat, (2 * height, 2 * width))
            coarser_feats = [interpolate(x, (height, width)) for x in feats[level + 1 : level + 2]]
            x = torch.cat([apply_space_to_depth(finer_feat), feats[level], *coarser_feats], dim=1)
            outputs[level] = feats[level] + leaky_relu(conv(x), 0.1)
        return tuple(outputs)
