"""Selection of the torch device."""

import platform

import mmengine.device.utils
import torch

from mmship.utils.errors import InputError
from mmship.utils.validation import check_device


def choose_device(name: str | None) -> torch.device:
    """Return the device `name`; for None, a GPU if one is available and otherwise the CPU."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    check_device(name)
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name!r}: this machine has {torch.cuda.device_count()} GPUs")
    return device


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    thread_count = torch.get_num_threads()
    return f"{thread_count} {platform.machine()} CPU thread{'s' * (thread_count > 1)}"


def set_runner_device(device: torch.device) -> None:
    """Set the global from which MMEngine's runner reads its device."""
    mmengine.device.utils.DEVICE = device.type
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
