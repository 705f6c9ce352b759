"""Optimizer wrapper for bfloat16, and a constructor that merges parameter groups."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper


def has_bf16(device_type: str) -> bool:
    """Return whether the device supports bfloat16 natively. Emulation is slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@OPTIM_WRAPPERS.register_module()
class Bf16OptimWrapper(OptimWrapper):
    """Autocasts to bfloat16 where it is native, and skips steps with non-finite gradients."""

    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        device = next(model.parameters()).device.type
        with super().optim_context(model), torch.autocast(device, torch.bfloat16, has_bf16(device)):
            yield

    def step(self, **options: object) -> None:
        parameters = (p for group in self.optimizer.param_groups for p in group["params"])
        gradient_norm = torch.nn.utils.get_total_norm(
            [p.grad for p in parameters if p.grad is not None]
        )
        if gradient_norm.isfinite():
            super().step(**options)


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class FewGroupsConstructor(DefaultOptimWrapperConstructor):
    """Merges parameter groups with equal settings, which a fused optimizer needs to be fast."""

    def add_params(
        self,
        params: list[dict[str, Any]],
        module: torch.nn.Module,
        prefix: str = "",
        **options: Any,
    ) -> None:
        super().add_params(params, module, prefix, **options)
        if prefix:  # MMEngine calls this again for each submodule.
            return
        groups: dict[str, dict[str, Any]] = {}
        for group in params:
            group_params = group.pop("params")
            groups.setdefault(repr(group), {**group, "params": []})["params"] += group_params
        params[:] = groups.values()
