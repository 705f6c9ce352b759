"""Conv-BN-ReLU and depthwise separable convolution blocks."""

from torch import Tensor, nn

from mmship.models.layers.depthwise_conv import DepthwiseConv
from mmship.models.layers.fused_conv_module import FusedConvModule


def build_conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 1,
    stride: int = 1,
    *,
    depthwise: bool = False,
    relu: bool = True,
) -> nn.Module:
    """Build a convolution, batch norm and optional ReLU, which every backend fuses."""
    return FusedConvModule(
        in_channels,
        out_channels,
        kernel_size,
        stride,
        padding=(kernel_size - 1) // 2,
        groups=in_channels if depthwise else 1,
        conv_cfg={"type": DepthwiseConv} if depthwise else None,
        norm_cfg={"type": "BN"},
        act_cfg={"type": "ReLU"} if relu else None,
    )


class DepthwiseSeparableBlock(nn.Sequential):
    """A depthwise and a 1x1 convolution, with a residual connection."""

    def __init__(self, channels: int, kernel_size: int) -> None:
        super().__init__(
            build_conv_block(channels, channels, kernel_size, depthwise=True, relu=False),
            build_conv_block(channels, channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)
