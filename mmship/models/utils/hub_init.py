"""Pretrained backbones from the Hugging Face model hub, or from a local copy."""

__lazy_modules__ = ["huggingface_hub"]

import re
from pathlib import Path

import huggingface_hub
from mmengine.logging import print_log
from mmengine.registry import WEIGHT_INITIALIZERS
from mmengine.runner.checkpoint import load_from_local
from safetensors.torch import load_file
from torch import Tensor, nn

from mmship.utils.errors import InputError
from mmship.utils.fileio import require_file

HUB_FILE = "model.safetensors"
_WEIGHTS_EXTENSIONS = (".safetensors", ".pth", ".pt")


def find_pretrained(checkpoint: str) -> Path:
    """Resolve a local path, or download and cache a hub model such as `timm/resnet50.a1_in1k`."""
    if checkpoint.endswith(_WEIGHTS_EXTENSIONS) or not re.fullmatch(
        r"\w[\w.-]*/[\w.-]+", checkpoint
    ):
        require_file(Path(checkpoint))
        return Path(checkpoint)
    if isinstance(cached_path := huggingface_hub.try_to_load_from_cache(checkpoint, HUB_FILE), str):
        return Path(cached_path)
    try:
        return Path(huggingface_hub.hf_hub_download(checkpoint, HUB_FILE))
    except Exception as error:  # The hub client and its HTTP library raise many types.
        raise InputError(
            f"{checkpoint}: cannot download this pretrained backbone ({type(error).__name__}). "
            f"Fetch https://huggingface.co/{checkpoint}/resolve/main/{HUB_FILE} elsewhere and pass "
            "it with --backbone FILE, or train from random weights with --backbone none"
        ) from error


def load_pretrained(backbone: nn.Module, checkpoint: str) -> None:
    """Load every tensor of `backbone`, through its `convert_hub_state_dict` if it has one."""
    path = find_pretrained(checkpoint)
    state_dict = getattr(backbone, "convert_hub_state_dict", dict)(_read_tensors(path))
    backbone_tensors = {
        name: tensor for name, tensor in backbone.state_dict().items() if tensor.is_floating_point()
    }
    for name, tensor in backbone_tensors.items():
        if getattr(state_dict.get(name), "shape", None) != tensor.shape:
            raise InputError(
                f"{path}: not for this backbone: {name} is missing or has another shape"
            )
    backbone.load_state_dict({name: state_dict[name] for name in backbone_tensors}, strict=False)


def _read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file, or a checkpoint of a backbone or of a detector."""
    try:
        if path.suffix.lower() not in (".pth", ".pt"):
            return load_file(path)
        content = load_from_local(str(path), "cpu")
        tensors = content.get("state_dict", content)
        return {name.removeprefix("backbone."): tensor for name, tensor in tensors.items()}
    except Exception as error:  # torch.load raises many exception types on invalid input.
        raise InputError(f"{path}: not a safetensors file or a checkpoint of tensors") from error


@WEIGHT_INITIALIZERS.register_module(name="ModelHub")
class ModelHubInit:
    """`init_cfg=dict(type="ModelHub", checkpoint=NAME_OR_FILE)`, for a backbone."""

    def __init__(self, checkpoint: str) -> None:
        self.checkpoint = checkpoint

    def __call__(self, module: nn.Module) -> None:
        load_pretrained(module, self.checkpoint)
        print_log(f"Loaded the backbone from {self.checkpoint}", "current")
