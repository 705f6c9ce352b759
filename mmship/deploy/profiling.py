"""Parameters, FLOPs and latency of detectors, in torch, in float32 and at batch size 1."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from mmship.deploy.torch_backend import TorchBackend
from mmship.inference.timing import measure_median_durations, time_calls
from mmship.structures.bbox import Array

ROUND_COUNT = 3


def measure_complexity(backend: TorchBackend, image: Array) -> dict[str, Any]:
    """Return the model's size, and the input size and FLOPs (2 per multiply-add) for `image`."""
    batch = backend.model.data_preprocessor(backend.preprocess(image), False)
    # The counter hooks into gradients, which fails if they are off for trainable weights.
    backend.model.requires_grad_(False)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        backend.model(**batch, mode="predict")
    height, width = batch["inputs"].shape[2:]
    return {
        "parameters": sum(tensor.numel() for tensor in backend.model.parameters()),
        # Not the file's size: a file may hold float16 weights or optimizer state.
        "file_bytes": sum(tensor.nbytes for tensor in backend.model.state_dict().values()),
        "flops": counter.get_total_flops(),
        "input_size": [width, height],
    }


def measure_latencies(
    backends: Mapping[str, TorchBackend], images: Sequence[Array]
) -> dict[str, float]:
    """Return each backend's median milliseconds from a decoded image to detections."""

    def time_round(backend: TorchBackend) -> list[float]:
        return time_calls(backend, [images[0], *images])[1:]  # The first call is a warm-up.

    timers = {name: partial(time_round, backend) for name, backend in backends.items()}
    medians = measure_median_durations(timers, ROUND_COUNT)
    return {name: 1000 * seconds for name, seconds in medians.items()}
