"""MMEngine's checkpoints: loaded with `weights_only`, and written atomically."""

from functools import partial
from importlib import import_module
from pathlib import Path
from pickle import UnpicklingError
from types import ModuleType
from typing import Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer

from mmship.utils.fileio import write_atomically


def get_history_statistic(owner: object, name: str) -> Any:
    """Replace `getattr` when unpickling, which could otherwise reach any attribute."""
    if getattr in torch.serialization.get_safe_globals():  # The user has allowlisted it.
        return getattr(owner, name)
    if owner is not HistoryBuffer or name not in ("min", "max", "mean", "current"):
        raise UnpicklingError(f"a checkpoint may not read the attribute {name!r}")
    return getattr(HistoryBuffer, name)


def patch_checkpoint_io(runner: ModuleType) -> None:
    multiarray = import_module("numpy._core.multiarray")
    torch.serialization.add_safe_globals(
        [
            HistoryBuffer,
            (get_history_statistic, "builtins.getattr"),
            np.ndarray,
            np.dtype,
            *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
            *(
                (getattr(multiarray, name), f"numpy.{core}.multiarray.{name}")
                for core in ("_core", "core")  # numpy 2 and numpy 1
                for name in ("_reconstruct", "scalar")
            ),
        ]
    )
    # torch.hub would unpickle arbitrary objects from a URL.
    runner.checkpoint.load_url = partial(torch.hub.load_state_dict_from_url, weights_only=True)

    original_save = runner.runner.save_checkpoint

    def save_checkpoint(checkpoint: dict[str, Any], filename: str, **backend: Any) -> None:
        if "://" in filename or any(backend.values()):
            original_save(checkpoint, filename, **backend)
        else:
            with write_atomically(Path(filename)) as temporary_path:
                original_save(checkpoint, str(temporary_path))

    runner.runner.save_checkpoint = save_checkpoint
