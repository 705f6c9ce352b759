"""Hook that configures the glibc allocator for CPU training."""

import ctypes
import platform
from typing import Any

import mmengine.device.utils
from mmdet.registry import HOOKS
from mmengine.hooks import Hook

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


@HOOKS.register_module()
class KeepMemoryHook(Hook):
    """On a CPU, stops glibc from unmapping freed tensors, which causes page faults in each step."""

    def before_train(self, runner: Any) -> None:
        if mmengine.device.get_device() == "cpu" and platform.libc_ver()[0] == "glibc":
            libc = ctypes.CDLL(None)
            libc.mallopt(_M_MMAP_MAX, 0)
            libc.mallopt(_M_TRIM_THRESHOLD, -1)  # Disabled: a step can free over INT_MAX bytes.
