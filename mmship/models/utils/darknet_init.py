"""Loads Darknet `.weights` files."""

from pathlib import Path

import torch
from mmcv.cnn import ConvModule
from mmengine.logging import print_log
from mmengine.registry import WEIGHT_INITIALIZERS
from torch import Tensor, nn

from mmship.io.darknet import read_darknet_values
from mmship.models.backbones.darknet19 import Darknet19
from mmship.models.layers.darknet_layers import apply_darknet_reorg
from mmship.models.necks.passthrough_neck import PassthroughNeck
from mmship.utils.errors import InputError
from mmship.utils.fileio import PathLike

BACKBONE_LAYER_INDICES = (0, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 15, 16, 18, 19, 20, 21, 22)
NECK_LAYER_INDICES = (23, 24, 26, 29)
OUTPUT_LAYER_INDEX = 30
# At full width: the number of values before the output layer of Darknet-19 and of YOLOv2.
HIDDEN_VALUE_COUNTS = (19_831_776, 50_547_936)
OUTPUT_LAYER_IN_CHANNELS = 1024


def load_darknet_weights(model: nn.Module, path: PathLike) -> list[int]:
    """Load the matching layers into a `Darknet19`, or into a detector with that backbone.

    The file may contain the backbone alone, the ImageNet classifier or all of YOLOv2. It stores no
    shapes, so any other length is rejected, and the model is then unchanged.

    Returns:
        The Darknet indices of the loaded layers.
    """
    values = torch.tensor(read_darknet_values(Path(path)))
    backbone = getattr(model, "backbone", model)
    if not isinstance(backbone, Darknet19):
        raise InputError(f"{path}: Darknet weights need a Darknet19 backbone")
    convs = [module for module in backbone.modules() if isinstance(module, ConvModule)]
    layers = dict(zip(BACKBONE_LAYER_INDICES, map(_get_layer_tensors, convs), strict=False))
    if len(values) < _count_values(layers):
        raise InputError(
            f"{path}: truncated: {len(values):,} values, "
            f"and the backbone needs {_count_values(layers):,}"
        )

    neck = getattr(model, "neck", None)
    if isinstance(neck, PassthroughNeck):
        neck_layers = {
            index: _get_layer_tensors(getattr(neck, f"layer{index}"))
            for index in NECK_LAYER_INDICES
        }
        if len(values) >= _count_values(layers | neck_layers):
            layers |= neck_layers
    remaining_count = len(values) - _count_values(layers)
    # The file must end with one linear output layer: a weight per channel and a bias per output.
    if NECK_LAYER_INDICES[-1] in layers:
        is_valid_length = remaining_count % (len(layers[NECK_LAYER_INDICES[-1]][0]) + 1) == 0
    else:
        is_valid_length = any(
            len(values) >= count and (len(values) - count) % (OUTPUT_LAYER_IN_CHANNELS + 1) == 0
            for count in HIDDEN_VALUE_COUNTS
        )
    if remaining_count and not (is_valid_length and backbone.widen_factor == 1):
        raise InputError(
            f"{path}: its {len(values):,} values do not match this model; "
            "the file is truncated, or for another architecture or widen_factor"
        )

    if neck is not None and 29 in layers:
        outputs = getattr(getattr(model, "bbox_head", None), "outputs", [])
        if neck.reorg is not apply_darknet_reorg:
            del layers[29]  # Its weights assume the channel layout of Darknet's reorg.
        elif (
            len(outputs) == 1
            and remaining_count == outputs[0].bias.numel() + outputs[0].weight.numel()
        ):
            layers[OUTPUT_LAYER_INDEX] = [outputs[0].bias, outputs[0].weight]
    tensors = [tensor for layer in layers.values() for tensor in layer]
    chunks = values[: _count_values(layers)].split([tensor.numel() for tensor in tensors])
    for tensor, chunk in zip(tensors, chunks, strict=True):
        tensor.detach().copy_(chunk.view(tensor.shape))
    return list(layers)


def _get_layer_tensors(layer: ConvModule) -> list[Tensor]:
    """Return a layer's tensors in file order."""
    norm = layer.norm
    return [norm.bias, norm.weight, norm.running_mean, norm.running_var, layer.conv.weight]


def _count_values(layers: dict[int, list[Tensor]]) -> int:
    return sum(tensor.numel() for layer in layers.values() for tensor in layer)


@WEIGHT_INITIALIZERS.register_module(name="Darknet")
class DarknetInit:
    """`init_cfg=dict(type="Darknet", checkpoint=FILE)`, for a `Darknet19`."""

    def __init__(self, checkpoint: str) -> None:
        self.checkpoint = checkpoint

    def __call__(self, module: nn.Module) -> None:
        layers = load_darknet_weights(module, self.checkpoint)
        print_log(f"Loaded Darknet layers {layers} from {self.checkpoint}", "current")
