"""Numba compilation of inner loops."""

from collections.abc import Callable
from typing import Any

from numba import njit

_OPTIONS: dict[str, Any] = {"fastmath": True, "nogil": True, "error_model": "numpy"}


def jit_compile(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, with a disk cache if a directory is writable."""
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # A read-only install, run by a service with no home directory.
        return njit(**_OPTIONS)(function)
