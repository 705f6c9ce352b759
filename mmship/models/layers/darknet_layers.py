"""Darknet's building blocks."""

from typing import Any

from mmcv.cnn import ConvModule
from torch import Tensor, nn
from torch.nn.functional import batch_norm, max_pool2d, pixel_unshuffle

DARKNET_NORM_CFG = {"type": "BN", "eps": 1e-5, "momentum": 0.01}
FOLDED_COLUMN_COUNT = 8


class DarknetConv(ConvModule):
    """A convolution with "same" padding, batch norm and LeakyReLU."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, norm_cfg: dict[str, Any]
    ) -> None:
        act_cfg = {"type": "LeakyReLU", "negative_slope": 0.1}
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            padding=kernel_size // 2,
            norm_cfg=norm_cfg,
            act_cfg=act_cfg,
        )


class DarknetStem(DarknetConv):
    """The first convolution and max pooling, whose feature map dominates CPU training time."""

    def forward(self, x: Tensor) -> Tensor:
        x, norm = self.conv(x), self.norm
        can_fold = (
            type(norm) is nn.BatchNorm2d
            and norm.training
            and norm.momentum is not None
            and x.is_cpu
            and x.shape[1] < 16
            and x.shape[3] % FOLDED_COLUMN_COUNT == 0
        )
        x = _apply_folded_batch_norm(norm, x) if can_fold else norm(x)
        return self.activate(max_pool2d(x, 2))  # Equal to activating first, and cheaper.


def _apply_folded_batch_norm(norm: Any, x: Tensor) -> Tensor:
    """Apply batch norm with adjacent columns folded into the channel dimension.

    Torch's CPU kernel is several times slower on fewer channels than a vector register holds.
    Each set of columns has its own batch statistics, which differ little at this size.
    """
    batch_size, channels, height, width = x.shape
    running_statistics = (norm.running_mean, norm.running_var)
    mean, variance, weight, bias = (
        t.repeat(FOLDED_COLUMN_COUNT) for t in (*running_statistics, norm.weight, norm.bias)
    )
    x = (
        x.permute(0, 2, 3, 1)
        .reshape(batch_size, height, width // FOLDED_COLUMN_COUNT, -1)
        .permute(0, 3, 1, 2)
    )
    x = batch_norm(x, mean, variance, weight, bias, True, norm.momentum, norm.eps)
    for statistic, folded in zip(running_statistics, (mean, variance), strict=True):
        statistic.copy_(folded.view(FOLDED_COLUMN_COUNT, -1).mean(dim=0))
    return x.permute(0, 2, 3, 1).reshape(batch_size, height, width, channels).permute(0, 3, 1, 2)


def get_darknet_init_cfg() -> dict[str, Any]:
    """Return the `init_cfg` for normal weights with standard deviation sqrt(2 / fan_in)."""
    return {"type": "Kaiming", "layer": "Conv2d", "mode": "fan_in"}


def scale_width(channels: int, factor: float) -> int:
    """Scale a channel count and round it to a multiple of 4, which Darknet's reorg requires."""
    return channels if factor == 1 else max(round(channels * factor / 4), 1) * 4


def apply_darknet_reorg(x: Tensor) -> Tensor:
    """Apply Darknet's reorg layer, which unlike space-to-depth does not preserve positions."""
    batch_size, channels, height, width = x.shape
    x = x.reshape(batch_size, channels // 4, height, 2, width, 2).permute(0, 3, 5, 1, 2, 4)
    return x.reshape(batch_size, channels * 4, height // 2, width // 2)


def apply_space_to_depth(x: Tensor) -> Tensor:
    return pixel_unshuffle(x, 2)


REORG_FUNCTIONS = {"darknet": apply_darknet_reorg, "pixel_unshuffle": apply_space_to_depth}
