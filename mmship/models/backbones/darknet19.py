"""Darknet-19, the backbone of YOLOv2."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmship.models.layers.darknet_layers import (
    DARKNET_NORM_CFG,
    DarknetConv,
    DarknetStem,
    get_darknet_init_cfg,
    scale_width,
)

# (channels, convolution count) per stage. 3x3 convolutions alternate with 1x1 at half the channels.
STAGE_SETTINGS = ((32, 1), (64, 1), (128, 3), (256, 3), (512, 5), (1024, 5))


@MODELS.register_module()
class Darknet19(BaseModule):
    """Darknet's layers 0 to 22, as six stages with strides 2, 2, 4, 8, 16 and 32.

    Args:
        widen_factor: Scales every layer's channels.
        out_indices: The stages to return. The default is Darknet's layers 10, 16 and 22.
        frozen_stages: Freeze the weights and running statistics of stages up to this index.
        init_cfg: `dict(type="Darknet", checkpoint=FILE)` loads a `.weights` file.
    """

    def __init__(
        self,
        *,
        widen_factor: float = 1.0,
        out_indices: Sequence[int] = (3, 4, 5),
        frozen_stages: int = -1,
        norm_cfg: dict[str, Any] = DARKNET_NORM_CFG,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg or get_darknet_init_cfg())
        if not all(0 <= index < len(STAGE_SETTINGS) for index in out_indices):
            raise ValueError(f"out_indices must be in [0, 5], got {out_indices}")
        if not -1 <= frozen_stages < len(STAGE_SETTINGS):
            raise ValueError(f"frozen_stages must be in [-1, 5], got {frozen_stages}")
        self.widen_factor = widen_factor
        self.out_indices = tuple(out_indices)
        self.frozen_stages = frozen_stages

        self.stages = nn.ModuleList()
        channels = 3
        for index, (width, depth) in enumerate(STAGE_SETTINGS[: max(out_indices) + 1]):
            stage = nn.Sequential(nn.MaxPool2d(2)) if index > 1 else nn.Sequential()
            conv_class = DarknetConv if index else DarknetStem
            for layer_index in range(depth):
                kernel_size, out_channels = (1, width // 2) if layer_index % 2 else (3, width)
                out_channels = scale_width(out_channels, widen_factor)
                stage.append(conv_class(channels, out_channels, kernel_size, norm_cfg))
                channels = out_channels
            self.stages.append(stage)
        self.stages[: frozen_stages + 1].requires_grad_(False)
        self.train()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        x = x.contiguous(memory_format=torch.channels_last)  # The faster layout for convolutions.
        outputs = []
        for stage in self.stages:
            x = stage(x)
            outputs.append(x)
        return tuple(outputs[index] for index in self.out_indices)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.stages[: self.frozen_stages + 1].eval()
        return self
