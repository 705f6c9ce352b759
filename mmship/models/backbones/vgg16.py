"""VGG16 as in the original Faster R-CNN and SSD, for the baselines of Ren et al."""

from typing import Any

from mmdet.models import SSDVGG
from mmdet.registry import MODELS
from torch import Tensor

# Indices into `features`.
CONV4_3_INDEX = 22
CONV5_3_INDEX = 29
FC6_INDEX = 31
FC7_INDEX = 33


@MODELS.register_module()
class VGG16(SSDVGG):
    """MMDetection's `SSDVGG`, extended to load timm's weights and to end at conv5_3.

    Args:
        for_ssd: Return conv4_3 and fc7 (strides 8 and 16), instead of conv5_3 (stride 16).
    """

    def __init__(self, for_ssd: bool = True, init_cfg: dict[str, Any] | None = None) -> None:
        out_indices = (CONV4_3_INDEX, FC7_INDEX + 1) if for_ssd else (CONV5_3_INDEX,)
        super().__init__(16, out_feature_indices=out_indices, init_cfg=init_cfg)
        del self.features[out_indices[-1] + 1 :]

    def convert_hub_state_dict(self, state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
        """Convert fc6 and fc7 to convolutions as SSD does, subsampling their 4,096 units by 4."""
        if "pre_logits.fc1.weight" not in state_dict:
            return state_dict
        return state_dict | {
            f"features.{FC6_INDEX}.weight": state_dict["pre_logits.fc1.weight"][::4, :, ::3, ::3],
            f"features.{FC6_INDEX}.bias": state_dict["pre_logits.fc1.bias"][::4],
            f"features.{FC7_INDEX}.weight": state_dict["pre_logits.fc2.weight"][::4, ::4],
            f"features.{FC7_INDEX}.bias": state_dict["pre_logits.fc2.bias"][::4],
        }

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        feats = super().forward(x)
        return feats if isinstance(feats, tuple) else (feats,)
