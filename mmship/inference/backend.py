"""The backend call signature, and CUDA detection that imports torch only if a driver exists."""

import ctypes
import sys
from collections.abc import Callable
from importlib import import_module

from mmship.structures.bbox import Array
from mmship.utils.errors import MMShipError

# Maps uint8 images (B, H, W, 3) to boxes (B, N, 4) in input pixels and scores (B, N, classes).
type Backend = Callable[[Array], tuple[Array, Array]]


class BackendError(MMShipError):
    """The CUDA backend failed on a model that the torch backend may still run."""


def is_cuda_available() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return bool(import_module("torch").cuda.is_available())
