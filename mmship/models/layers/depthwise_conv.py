"""Depthwise convolution with a faster backward pass on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from mmship.structures.bbox import Array
from mmship.utils.jit import jit_compile


class DepthwiseConv(nn.Conv2d):
    """Replaces oneDNN's backward pass, which is slow for stride > 1 or kernel_size > 3.

    It requires padding = kernel_size // 2 and bias=False.
    """

    def forward(self, x: Tensor) -> Tensor:
        use_custom_backward = self.kernel_size[0] > 3 or self.stride[0] > 1
        if use_custom_backward and x.is_cpu and self.training:
            return _DepthwiseConvFunction.apply(x, self.weight.to(x.dtype), self.stride[0])
        return super().forward(x)


def _convolve(x: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    return conv2d(x, weight, None, stride, weight.shape[2] // 2, groups=len(weight))


class _DepthwiseConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        context.save_for_backward(x, weight)
        context.stride = stride
        return _convolve(x, weight, stride)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (x, weight), (gradient,), stride = context.saved_tensors, gradients, context.stride
        weight_sums = np.zeros((*weight.shape[2:], len(weight)), np.float32)
        for pair in zip(x.detach(), gradient, strict=True):  # One image fits the CPU cache.
            image, output_gradient = (t.permute(1, 2, 0).float().contiguous().numpy() for t in pair)
            _accumulate_weight_gradient(image, output_gradient, stride, weight_sums)
        dilated_gradient = torch.zeros_like(x)
        dilated_gradient[..., ::stride, ::stride] = gradient
        weight_gradient = torch.from_numpy(weight_sums).permute(2, 0, 1)[:, None].contiguous()
        return _convolve(dilated_gradient, weight.flip(2, 3)), weight_gradient, None


@jit_compile
def _accumulate_weight_gradient(x: Array, gradient: Array, stride: int, weight_sums: Array) -> None:
    kernel_size, channels = weight_sums.shape[1:]
    for row in range(gradient.shape[0]):
        top = row * stride - kernel_size // 2
        for column in range(gradient.shape[1]):
            left = column * stride - kernel_size // 2
            output_gradient = gradient[row, column]
            for i in range(max(-top, 0), min(kernel_size, x.shape[0] - top)):
                for j in range(max(-left, 0), min(kernel_size, x.shape[1] - left)):
                    inputs, total = x[top + i, left + j], weight_sums[i, j]
                    for channel in range(channels):
                        total[channel] += inputs[channel] * output_gradient[channel]
