"""Normalization, the network and box decoding as one exportable module."""

from functools import partial
from typing import Any

import torch
from mmdet.datasets.transforms import PackDetInputs, Pad, Resize
from mmdet.models import DetDataPreprocessor, SingleStageDetector
from torch import Tensor, nn

from mmship.datasets.transforms.letterbox import FitInput
from mmship.deploy.mmdet_head_decoder import (
    decode_mmdet_predictions,
    get_mmdet_test_cfg,
    uses_default_decoding,
)
from mmship.deploy.model_loader import LoadedModel
from mmship.inference.metadata import ExportMetadata
from mmship.inference.preprocess import Preprocessor, round_up_to_stride
from mmship.models.dense_heads.base_ship_head import BaseShipHead, build_postprocessor
from mmship.utils.constants import MAX_STRIDE_PIXELS
from mmship.utils.errors import NotDeployableError


class ExportableDetector(nn.Module):
    """Has the signature of `Backend`, on tensors. It shares the loaded model's parameters."""

    def __init__(self, loaded: LoadedModel) -> None:
        super().__init__()
        model, data_preprocessor = loaded.model, loaded.model.data_preprocessor
        head: Any = model.bbox_head if isinstance(model, SingleStageDetector) else None
        if isinstance(head, BaseShipHead):
            self.decode: Any = head.decode_predictions
            test_cfg = head.test_cfg
        elif uses_default_decoding(head):
            self.decode = partial(decode_mmdet_predictions, head)
            test_cfg = get_mmdet_test_cfg(head)
        else:
            raise NotDeployableError(
                f"{loaded.path}: this {type(model).__name__} runs only in MMDetection, as it has "
                "two stages or custom decoding; detect, track and test accept the checkpoint"
            )
        if not (preprocessor := _build_preprocessor(loaded.pipeline.transforms, data_preprocessor)):
            raise NotDeployableError(
                f"{loaded.path}: its test pipeline runs only in MMDetection; "
                "use FitInput, or one Resize whose result is padded to multiples of 32"
            )
        self.model = model
        mean, std = (
            values.repeat(MAX_STRIDE_PIXELS) for values in _get_mean_and_std(data_preprocessor)
        )
        self.mean, self.inverse_std = nn.Buffer(mean), nn.Buffer(1 / std)
        rgb = data_preprocessor._channel_conversion
        self.metadata = ExportMetadata(
            loaded.classes, rgb, preprocessor, build_postprocessor(test_cfg)
        )
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        # Normalize runs of pixels, which fill vector registers. Do it before the transpose, which
        # a backend can then elide.
        runs = images.reshape(images.shape[0], -1, len(self.mean))
        runs = (runs.float() - self.mean) * self.inverse_std
        x = runs.reshape(images.shape).permute(0, 3, 1, 2)
        outputs = self.model(x.to(next(self.model.parameters()).dtype), mode="tensor")
        return self.decode(*outputs)


def _build_preprocessor(transforms: list[Any], data_preprocessor: Any) -> Preprocessor | None:
    """Return the equivalent of a test pipeline and the data preprocessor's padding, if any."""
    if type(data_preprocessor) is not DetDataPreprocessor:
        return None
    match transforms:
        case [FitInput(preprocessor=preprocessor), PackDetInputs()]:
            return (
                preprocessor if preprocessor.size == round_up_to_stride(preprocessor.size) else None
            )
        case [Resize(backend="cv2", interpolation="bilinear") as resize, *pad, PackDetInputs()] if (
            type(resize) is Resize and resize.scale
        ):
            size = (resize.scale[0], resize.scale[1])
        case _:
            return None
    is_stride_aligned = size == round_up_to_stride(size)
    match resize.keep_ratio, pad:
        case False, [] if is_stride_aligned:
            return Preprocessor(size, keep_ratio=False)
        case True, [] if data_preprocessor.pad_size_divisor == MAX_STRIDE_PIXELS:
            mean, std = _get_mean_and_std(data_preprocessor)
            fill = mean + data_preprocessor.pad_value * std  # It pads after normalization.
            fill = fill.flip(0) if data_preprocessor._channel_conversion else fill
            return Preprocessor(
                size, mmdet_resize=True, pad_to_stride=True, padding=_to_color(fill)
            )
        case True, [Pad(size=padded, pad_val={"img": fill}, padding_mode="constant")] if (
            is_stride_aligned and tuple(padded or ()) == size
        ):
            return Preprocessor(size, mmdet_resize=True, padding=_to_color(fill))
    return None


def _get_mean_and_std(data_preprocessor: Any) -> list[Tensor]:
    return [
        getattr(data_preprocessor, name, torch.tensor(default)).flatten().expand(3)
        for name, default in (("mean", 0.0), ("std", 1.0))
    ]


def _to_color(value: Any) -> tuple[int, ...]:
    return tuple(torch.as_tensor(value).expand(3).round().int().tolist())
