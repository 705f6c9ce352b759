"""Darknet's `.weights` file: a header, then raw float32 values with no names or shapes."""

from pathlib import Path

import numpy as np

from mmship.structures.bbox import Array
from mmship.utils.errors import InputError
from mmship.utils.fileio import read_bytes

MAX_FILE_MB = 2048


def read_darknet_values(path: Path) -> Array:
    data = read_bytes(path, MAX_FILE_MB)
    major, minor = (int.from_bytes(data[start : start + 4], "little") for start in (0, 4))
    # Three version fields, then the count of images seen, which has 64 bits from version 0.2.
    header_size = 20 if major * 10 + minor >= 2 else 16
    if len(data) <= header_size or max(major, minor) >= 1000:
        raise InputError(f"{path}: not a Darknet weights file")
    if len(data) % 4:
        raise InputError(f"{path}: truncated within a float32 value")
    values = np.frombuffer(data, "<f4", offset=header_size)
    if not np.isfinite(values).all():
        raise InputError(f"{path}: contains NaN or infinite values")
    return values
