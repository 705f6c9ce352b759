"""The semantic aggregation that Ren et al. add to YOLOv2's passthrough neck."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor
from torch.nn.functional import interpolate

from mmship.models.necks.passthrough_neck import PassthroughNeck


@MODELS.register_module()
class SemanticAggregationNeck(PassthroughNeck):
    """Maps features at strides 8, 16 and 32 to features at strides 16 and 32.

    The stride-32 output is YOLOv2's. The stride-16 output fuses the features at strides 8 and 16
    with the upsampled deep features. `options` are those of `PassthroughNeck`.
    """

    def __init__(
        self,
        *,
        in_channels: Sequence[int] = (256, 512, 1024),
        out_channels: Sequence[int] = (128, 1024),
        **options: Any,
    ) -> None:
        super().__init__(in_channels=in_channels, out_channels=out_channels[1], **options)
        fine_channels, middle_channels, _ = map(self.width, in_channels[-3:])
        self.semantics = self.conv(self.width(1024), self.width(512), 1)
        concat_channels = 4 * fine_channels + middle_channels + self.width(512)
        self.aggregate = self.conv(concat_channels, self.width(out_channels[0]), 3)

    def forward(self, feats: Sequence[Tensor]) -> tuple[Tensor, ...]:
        fine_feat, middle_feat, coarse_feat = feats[-3:]
        deep_feat = self.compute_deep_features(coarse_feat)
        upsampled_feat = interpolate(self.semantics(deep_feat), scale_factor=2.0, mode="nearest")
        aggregated_feat = self.aggregate(
            torch.cat([self.reorg(fine_feat), middle_feat, upsampled_feat], dim=1)
        )
        return aggregated_feat, self.apply_passthrough(middle_feat, deep_feat)
