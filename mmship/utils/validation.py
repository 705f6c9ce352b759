"""Option validation shared by the commands. Each check raises `InputError`."""

__lazy_modules__ = ["mmship.structures.bbox"]

import re

from mmship.structures.bbox import Size
from mmship.utils.constants import MAX_EPOCHS, MAX_INPUT_SIDE_PIXELS, MAX_STRIDE_PIXELS
from mmship.utils.errors import InputError


def check_input_size(size: Size | None) -> None:
    if size and not all(
        2 * MAX_STRIDE_PIXELS <= side <= MAX_INPUT_SIDE_PIXELS and side % MAX_STRIDE_PIXELS == 0
        for side in size
    ):
        raise InputError(
            f"size {size[0]}x{size[1]}: each side must be a multiple of {MAX_STRIDE_PIXELS}, "
            f"from {2 * MAX_STRIDE_PIXELS} to {MAX_INPUT_SIDE_PIXELS}"
        )


def check_range(name: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        raise InputError(f"{name} {value}: must be from {low:,} to {high:,}")


def check_seed(seed: int | None) -> None:
    check_range("seed", seed, 0, 2**31)


def check_device(name: str | None) -> None:
    if name is not None and not re.fullmatch(r"cpu|cuda(:\d{1,2})?", name):
        raise InputError(f"device {name!r}: expected cpu, cuda or cuda:N")


def check_training_options(
    epochs: int | None, size: Size | None, batch_size: int | None, seed: int
) -> None:
    check_input_size(size)
    check_seed(seed)
    check_range("epochs", epochs, 1, MAX_EPOCHS)
    check_range("batch-size", batch_size, 1, 4096)
