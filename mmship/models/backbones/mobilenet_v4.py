"""MobileNetV4-Conv-S (Qin et al.), the backbone of the compact model."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmship.models.layers.conv_blocks import build_conv_block
from mmship.models.layers.darknet_layers import get_darknet_init_cfg

# Strides 4 and 8: the output channels of a 3x3 convolution and of the following 1x1.
CONV_STAGES = ((32, 32), (96, 64))
# Strides 16 and 32: the channels, and each block's two depthwise kernel sizes and expansion ratio.
BOTTLENECK_STAGES = (
    (96, ((5, 5, 3), (0, 3, 2), (0, 3, 2), (0, 3, 2), (0, 3, 2), (3, 0, 4))),
    (128, ((3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4))),
)


class UniversalInvertedBottleneck(nn.Module):
    """MobileNetV4's UIB block. A kernel size of 0 omits that depthwise layer."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        start_kernel_size: int,
        mid_kernel_size: int,
        expand_ratio: int,
        stride: int = 1,
    ) -> None:
        super().__init__()
        mid_channels = in_channels * expand_ratio
        if start_kernel_size:
            self.dw_start = build_conv_block(
                in_channels, in_channels, start_kernel_size, depthwise=True, relu=False
            )
        self.pw_exp = build_conv_block(in_channels, mid_channels)
        if mid_kernel_size:
            self.dw_mid = build_conv_block(
                mid_channels, mid_channels, mid_kernel_size, stride, depthwise=True
            )
        self.pw_proj = build_conv_block(mid_channels, out_channels, relu=False)
        self.with_residual = stride == 1

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for layer in self.children():
            y = layer(y)
        return x + y if self.with_residual else y


@MODELS.register_module()
class MobileNetV4(BaseModule):
    """Maps RGB input to features at strides 4, 8, 16 and 32, with 32, 64, 96 and 128 channels.

    Args:
        depths: The number of blocks at strides 16 and 32, at most 6 each.
        out_indices: The stages to return.
        frozen_stages: Freeze the stem and this many stages. At -1 nothing is frozen.
        init_cfg: `dict(type="ModelHub", checkpoint=...)` loads timm's ImageNet weights.
    """

    def __init__(
        self,
        *,
        depths: Sequence[int] = (6, 6),
        out_indices: Sequence[int] = (0, 1, 2, 3),
        frozen_stages: int = -1,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg or get_darknet_init_cfg())
        if len(depths) != 2 or not all(1 <= depth <= 6 for depth in depths):
            raise ValueError(f"depths must be two integers in [1, 6], got {depths}")
        if not -1 <= frozen_stages <= 4:
            raise ValueError(f"frozen_stages must be in [-1, 4], got {frozen_stages}")
        self.out_indices = tuple(out_indices)
        channels = 32
        self.stem = build_conv_block(3, channels, 3, 2)
        self.blocks = nn.ModuleList()
        for mid_channels, out_channels in CONV_STAGES:
            self.blocks.append(
                nn.Sequential(
                    build_conv_block(channels, mid_channels, 3, 2),
                    build_conv_block(mid_channels, out_channels),
                )
            )
            channels = out_channels
        for (width, (first_setting, *other_settings)), depth in zip(
            BOTTLENECK_STAGES, depths, strict=True
        ):
            other_blocks = (
                UniversalInvertedBottleneck(width, width, *setting)
                for setting in other_settings[: depth - 1]
            )
            self.blocks.append(
                nn.Sequential(
                    UniversalInvertedBottleneck(channels, width, *first_setting, 2), *other_blocks
                )
            )
            channels = width
        self.frozen_modules = [self.stem, *self.blocks][: frozen_stages + 1]
        for stage in self.frozen_modules:
            stage.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for stage in self.frozen_modules:
            stage.eval()
        return self

    @staticmethod
    def get_hub_name(name: str) -> str:
        """Convert a `state_dict` key to timm's."""
        name = name.replace("stem.conv.", "conv_stem.").replace("stem.bn.", "bn1.")
        return name.replace(".bn.", ".bn1.") if name.startswith(("blocks.0", "blocks.1")) else name

    def convert_hub_state_dict(self, state_dict: dict[str, Tensor]) -> dict[str, Tensor | None]:
        names = self.state_dict()
        return {
            name: state_dict.get(self.get_hub_name(name), state_dict.get(name)) for name in names
        }

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        x = self.stem(x.contiguous(memory_format=torch.channels_last))
        outputs = []
        for stage in self.blocks:
            x = stage(x)
            outputs.append(x)
        return tuple(outputs[index] for index in self.out_indices)
