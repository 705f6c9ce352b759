"""Batch normalization and ReLU as one operation, for training on a CPU."""

from typing import Any

import numpy as np
import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn

from mmship.structures.bbox import Array
from mmship.utils.jit import jit_compile

# The kernels are single-threaded, so torch's are faster with more threads.
MAX_THREAD_COUNT = 2
BLOCK_ROW_COUNT = 1024  # Summing in blocks keeps float32 accurate.


class FusedConvModule(ConvModule):
    """Convolution, batch normalization and optional ReLU.

    On a CPU in float32, torch's separate normalization and activation take a third of a training
    step. These kernels pass over the feature map twice in each direction.
    """

    def forward(self, x: Tensor) -> Tensor:
        norm = self.norm
        if not (
            type(norm) is nn.BatchNorm2d
            and norm.training
            and norm.affine
            and norm.track_running_stats
            and x.is_cpu
            and x.dtype == torch.float32
            and not torch.is_autocast_enabled("cpu")
            and torch.get_num_threads() <= MAX_THREAD_COUNT
        ):
            return super().forward(x)
        floor = 0.0 if self.with_activation else np.finfo(np.float32).min
        return _BatchNormReLU.apply(self.conv(x), norm.weight, norm.bias, norm, floor)


def _to_rows(x: Tensor) -> Array:
    """View (B, C, H, W) as (B * H * W, C), which copies nothing in channels-last layout."""
    return x.detach().permute(0, 2, 3, 1).contiguous().view(-1, x.shape[1]).numpy()


class _BatchNormReLU(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any, floor: float
    ) -> Tensor:
        rows = _to_rows(x)
        mean, variance = _compute_moments(rows)
        inverse_std = 1 / np.sqrt(variance + np.float32(norm.eps))
        scale = weight.detach().numpy() * inverse_std
        affine = np.stack([mean, scale, bias.detach().numpy()])
        output = torch.empty_like(x, memory_format=torch.channels_last)
        _normalize_rows(rows, affine, np.float32(floor), _to_rows(output))
        # With fastmath, the kernel's ReLU maps NaN to 0, which would hide it from the loss.
        if (is_invalid := ~np.isfinite(affine).all(axis=0)).any():
            output[:, torch.from_numpy(is_invalid)] = torch.nan

        norm.num_batches_tracked += 1
        momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
        unbiased_variance = variance * (len(rows) / max(len(rows) - 1, 1))
        norm.running_mean.lerp_(torch.from_numpy(mean), momentum)
        norm.running_var.lerp_(torch.from_numpy(unbiased_variance), momentum)
        context.save_for_backward(x)
        context.constants = affine, inverse_std, np.float32(floor)
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x,), (affine, inverse_std, floor) = context.saved_tensors, context.constants
        input_gradient = torch.empty_like(x, memory_format=torch.channels_last)
        rows, gradient, result = map(_to_rows, (x, gradients[0], input_gradient))
        sums = _allocate_block_sums(rows)
        _mask_gradient(rows, affine, floor, gradient, result, sums)
        bias_gradient, weight_gradient = sums[:, 0].sum(0), sums[:, 1].sum(0) * inverse_std
        slope = weight_gradient * inverse_std / len(rows)
        _project_gradient(rows, affine, bias_gradient / len(rows), slope, result)
        return input_gradient, *map(torch.from_numpy, (weight_gradient, bias_gradient)), None, None


def _allocate_block_sums(rows: Array) -> Array:
    return np.zeros((len(rows) // BLOCK_ROW_COUNT + 1, 2, rows.shape[1]), np.float32)


def _compute_moments(rows: Array) -> tuple[Array, Array]:
    """Return each channel's mean and biased variance."""
    _sum_deviations(rows, sums := _allocate_block_sums(rows))
    first_moment, second_moment = sums.sum(axis=0) / len(rows)
    return rows[0] + first_moment, np.maximum(second_moment - first_moment**2, 0)


@jit_compile
def _sum_deviations(rows: Array, sums: Array) -> None:
    """Sum the differences from the first row and their squares, which avoids cancellation."""
    origin = rows[0].copy()
    for index in range(len(rows)):
        row, block = rows[index], index // BLOCK_ROW_COUNT
        total, squares = sums[block, 0], sums[block, 1]
        for channel in range(len(row)):
            deviation = row[channel] - origin[channel]
            total[channel] += deviation
            squares[channel] += deviation * deviation


@jit_compile
def _normalize_rows(rows: Array, affine: Array, floor: np.float32, output: Array) -> None:
    mean, scale, bias = affine[0], affine[1], affine[2]
    for index in range(len(rows)):
        row, result = rows[index], output[index]
        for channel in range(len(row)):
            value = (row[channel] - mean[channel]) * scale[channel] + bias[channel]
            result[channel] = floor if value < floor else value


@jit_compile
def _mask_gradient(
    rows: Array, affine: Array, floor: np.float32, gradient: Array, masked: Array, sums: Array
) -> None:
    """Write ReLU's input gradient to `masked`; sum it, and its product with x - mean."""
    mean, scale, bias = affine[0], affine[1], affine[2]
    for index in range(len(rows)):
        row, incoming, result = rows[index], gradient[index], masked[index]
        total, product = sums[index // BLOCK_ROW_COUNT, 0], sums[index // BLOCK_ROW_COUNT, 1]
        for channel in range(len(row)):
            is_active = (row[channel] - mean[channel]) * scale[channel] + bias[channel] > floor
            result[channel] = incoming[channel] * np.float32(is_active)
        for channel in range(len(row)):
            total[channel] += result[channel]
            product[channel] += result[channel] * (row[channel] - mean[channel])


@jit_compile
def _project_gradient(
    rows: Array, affine: Array, offset: Array, slope: Array, gradient: Array
) -> None:
    """Subtract in place the components that only change the batch's mean and variance."""
    mean, scale = affine[0], affine[1]
    for index in range(len(rows)):
        row, result = rows[index], gradient[index]
        for channel in range(len(row)):
            trend = offset[channel] + (row[channel] - mean[channel]) * slope[channel]
            result[channel] = (result[channel] - trend) * scale[channel]
