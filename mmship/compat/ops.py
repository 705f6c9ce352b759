"""A portable `mmcv._ext`, built on torchvision. The signatures are those that `mmcv.ops` calls."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torchvision.ops
from torch import Tensor

PORTABLE = True
_AVERAGE_POOLING = 1


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(boxes, scores.float(), iou_threshold)


def roi_align_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    *,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    if pool_mode != _AVERAGE_POOLING:
        _raise_unsupported("RoIAlign with max pooling")
    size = (aligned_height, aligned_width)
    output.copy_(
        torchvision.ops.roi_align(
            _promote_to_float32(features),
            _promote_to_float32(rois),
            size,
            spatial_scale,
            sampling_ratio,
            aligned,
        )
    )


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    **options: Any,
) -> None:
    # RoIAlign is linear in its input, so the gradient at zero is the gradient everywhere.
    with torch.enable_grad():
        features = torch.zeros_like(grad_input, requires_grad=True)
        output = torch.empty_like(grad_output)
        roi_align_forward(features, rois, output, argmax_y, argmax_x, **options)
        grad_input.copy_(torch.autograd.grad(output, features, grad_output)[0])


def sigmoid_focal_loss_forward(
    logits: Tensor, target: Tensor, weight: Tensor, output: Tensor, *, gamma: float, alpha: float
) -> None:
    # The background label equals the class count, so its one-hot row is all zero.
    logits = _promote_to_float32(logits)
    one_hot = target[:, None] == torch.arange(logits.shape[1], device=target.device)
    loss = torchvision.ops.sigmoid_focal_loss(logits, one_hot.to(logits), alpha, gamma)
    output.copy_(loss * weight[target, None] if weight.numel() else loss)


def sigmoid_focal_loss_backward(
    logits: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, **options: float
) -> None:
    with torch.enable_grad():
        logits = logits.detach().requires_grad_()
        output = torch.empty_like(logits)
        sigmoid_focal_loss_forward(logits, target, weight, output, **options)
        grad_input.copy_(torch.autograd.grad(output.sum(), logits)[0])


def get_compiler_version() -> str:
    return "n/a"


def get_compiling_cuda_version() -> str:
    return "n/a"


def _promote_to_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _raise_unsupported(op: str) -> NoReturn:
    raise NotImplementedError(
        f"{op} needs mmcv's compiled ops. mmship supplies only NMS, RoIAlign and focal loss: "
        "remove the op from the config, or build mmcv 2.1.0 from source."
    )


def __getattr__(name: str) -> Callable[..., NoReturn]:
    """mmcv asserts on import that every op exists, so the others fail only when called."""
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **kwargs: _raise_unsupported(name)
