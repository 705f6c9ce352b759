"""Collate function that stacks images of equal size into one tensor."""

import io
import pickle
from typing import Any

import torch
from mmengine.dataset import pseudo_collate
from mmengine.registry import FUNCTIONS


@FUNCTIONS.register_module()
def stack_images(samples: list[dict[str, Any]]) -> dict[str, Any]:
    """Collate images of equal size into one tensor, for one transfer and one normalization."""
    batch = pseudo_collate(samples)
    return {
        "inputs": torch.stack(batch["inputs"]),
        "data_samples": _PickledByValueList(batch["data_samples"]),
    }


class _PickledByValueList(list[Any]):
    """Pickles its tensors as bytes. Torch's shared memory would open a socket for each one."""

    def __reduce__(self) -> tuple[Any, ...]:
        pickler = pickle.Pickler(buffer := io.BytesIO())
        pickler.dispatch_table = {torch.Tensor: lambda x: (torch.from_numpy, (x.numpy(),))}
        pickler.dump(list(self))
        return pickle.loads, (buffer.getvalue(),)
