"""Semantic aggregation at every level, optimized for latency."""

from collections.abc import Sequence
from typing import Any

from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.functional import interpolate, relu

from mmship.models.layers.conv_blocks import DepthwiseSeparableBlock, build_conv_block


class AggregationBlock(nn.Module):
    """Fuses a level's features with those of the next finer and coarser levels.

    Ren et al. apply reorg, upsampling, concatenation and a convolution. With a 1x1 kernel that
    equals a sum of three convolutions, which needs no copy: a 2x2 one with stride 2 replaces reorg.
    """

    def __init__(
        self,
        finer_channels: int,
        in_channels: int,
        coarser_channels: int | None,
        out_channels: int,
        kernel_sizes: Sequence[int],
    ) -> None:
        super().__init__()
        self.finer = build_conv_block(finer_channels, out_channels, 2, 2, relu=False)
        self.own = build_conv_block(in_channels, out_channels, relu=False)
        if coarser_channels:
            self.coarser = build_conv_block(coarser_channels, out_channels, relu=False)
        self.mix = nn.Sequential(
            *(DepthwiseSeparableBlock(out_channels, kernel_size) for kernel_size in kernel_sizes)
        )

    def forward(self, finer_feat: Tensor, feat: Tensor, coarser_feat: Tensor | None) -> Tensor:
        x = self.own(feat)
        if coarser_feat is not None:
            x = x + interpolate(self.coarser(coarser_feat), scale_factor=2.0, mode="nearest")
        return self.mix(relu(self.finer(finer_feat) + x))


@MODELS.register_module()
class CompactNeck(BaseModule):
    """Maps features at strides 4, 8, 16 and 32 to features at strides 8, 16 and 32.

    Args:
        in_channels: The channels of the backbone's outputs, in order of increasing stride.
        out_channels: The channels of each output level.
        kernels: Per level, the depthwise kernel size of each block. Large kernels are cheap at
            stride 32, and give a receptive field that covers a long ship.
    """

    def __init__(
        self,
        *,
        in_channels: Sequence[int] = (32, 64, 96, 128),
        out_channels: Sequence[int] = (48, 64, 128),
        kernels: Sequence[Sequence[int]] = ((3, 3), (5, 5), (7, 7)),
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        coarser_channels = [*out_channels[1:], None]
        levels = zip(
            in_channels[:-1], in_channels[1:], coarser_channels, out_channels, kernels, strict=True
        )
        self.levels = nn.ModuleList(AggregationBlock(*level) for level in levels)

    def forward(self, feats: Sequence[Tensor]) -> tuple[Tensor, ...]:
        outputs: list[Tensor] = []
        for index in reversed(range(len(self.levels))):
            coarser_feat = outputs[0] if outputs else None
            outputs.insert(0, self.levels[index](feats[index], feats[index + 1], coarser_feat))
        return tuple(outputs)
