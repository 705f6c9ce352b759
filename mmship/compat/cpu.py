"""Distributed and mixed-precision training on a machine with no GPU."""

from types import ModuleType
from typing import Any

import torch
from mmengine.device import get_device


def use_gloo_on_cpu(dist: ModuleType) -> None:
    """MMEngine selects a CUDA device for every rank, whatever the backend."""
    original_init = dist.utils._init_dist_pytorch

    def init(backend: str, init_backend: str = "torch", **options: Any) -> None:
        if get_device() == "cpu":
            torch.distributed.init_process_group("gloo", **options)
        else:
            original_init(backend, init_backend, **options)

    dist.utils._init_dist_pytorch = init


def wrap_cpu_models(model: ModuleType) -> None:
    """DDP on a CPU supports neither `device_ids`, which the runner passes, nor SyncBN."""
    original_init = model.MMDistributedDataParallel.__init__

    def init(self: Any, module: torch.nn.Module, *args: Any, **options: Any) -> None:
        if get_device() == "cpu":
            options["device_ids"] = None
            module = model.revert_sync_batchnorm(module)
        original_init(self, module, *args, **options)

    model.MMDistributedDataParallel.__init__ = init


def allow_amp_on_cpu(optim: ModuleType) -> None:
    """Bypass the wrapper's accelerator check: `--amp` on a CPU is bfloat16 autocast."""
    optim.optimizer.amp_optimizer_wrapper.is_cuda_available = lambda: True
