"""Image decoding and encoding. Arrays are (H, W, 3) uint8 BGR, with EXIF orientation applied."""

__lazy_modules__ = ["PIL"]

import struct
import warnings
from pathlib import Path
from typing import BinaryIO

import cv2
import imagesize
import numpy as np
from PIL import ExifTags, Image

from mmship.structures.bbox import Array, Size
from mmship.utils.errors import InputError, MMShipError
from mmship.utils.fileio import (
    get_natural_sort_key,
    read_bytes,
    require_file,
    walk_files,
    wrap_write_errors,
)

IMAGE_EXTENSIONS = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
MAX_MEGAPIXELS = 160
MAX_FILE_MB = 1024
_JPEG_START = b"\xff\xd8"
_OTHER_FORMATS = ("PNG", "BMP", "TIFF", "WEBP")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_EXTENSIONS


def list_images(directory: Path) -> list[Path]:
    """Return the images in and below `directory`, in natural order."""
    images = sorted(filter(is_image, walk_files(directory)), key=get_natural_sort_key)
    if not images:
        raise InputError(f"{directory}: contains no images ({', '.join(IMAGE_EXTENSIONS)})")
    return images


def read_image_size(path: Path) -> Size:
    """Return (width, height) after EXIF orientation, reading only the header."""
    return read_image_header(path)[0]


def read_image_header(path: Path) -> tuple[Size, int]:
    """Return the oriented size, and the EXIF orientation if it swaps the axes, or else 0."""
    require_file(path)
    try:
        with path.open("rb") as file:
            width, height, orientation = _parse_header(file)
    except Image.DecompressionBombError:
        width = height = MAX_MEGAPIXELS * 10**6
    except (OSError, SyntaxError, ValueError, struct.error) as error:
        cause = getattr(error, "strerror", None) or "not a readable image"
        raise InputError(f"{path}: {cause}") from error
    if width * height > MAX_MEGAPIXELS * 1e6:
        raise InputError(f"{path}: larger than the limit of {MAX_MEGAPIXELS} megapixels")
    return ((height, width), orientation) if orientation in (5, 6, 7, 8) else ((width, height), 0)


def _parse_header(file: BinaryIO) -> tuple[int, int, int]:
    if (
        file.read(2) == _JPEG_START
    ):  # Three times as fast as Pillow, which matters in a large dataset.
        info = imagesize.get_info(
            file, dpi=False, colors=False, exif_rotation=False, channels=False
        )
        return info.width, info.height, info.rotation
    with warnings.catch_warnings(action="ignore"), Image.open(file, "r", _OTHER_FORMATS) as image:
        # Not image.getexif(): for a PNG that would decode all the pixels.
        has_exif = "exif" in image.info  # Pillow has already oriented a TIFF.
        tags = Image.Image.getexif(image) if has_exif else {}
        return *image.size, tags.get(ExifTags.Base.Orientation, 0)


def read_image(path: Path) -> Array:
    read_image_header(path)  # Rejects an oversized image before memory is allocated.
    data = np.frombuffer(read_bytes(path, MAX_FILE_MB), np.uint8)
    image = cv2.imdecode(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if image is None:
        raise InputError(f"{path}: not a readable image; it is corrupt or truncated")
    if image.dtype == np.uint8:
        return image
    # Cameras store 10 to 14 bits in 16, so the top byte alone could be nearly black.
    peak = float(np.nanmax(image))
    white_level = 1 if peak <= 1 else 2 ** max(int(min(peak, 2**32)).bit_length(), 8) - 1
    return cv2.convertScaleAbs(image, alpha=255 / white_level)


def write_image(path: Path, image: Array) -> None:
    encoded, data = cv2.imencode(path.suffix, image)
    if not encoded:
        raise MMShipError(f"{path}: cannot encode the image")
    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.tobytes())


def resize_antialiased(image: Array, size: Size) -> Array:
    """Resize bilinearly by factors of at most 2, so that aliasing loses no small ship."""
    while image.shape[1] > 2 * size[0] and image.shape[0] > 2 * size[1]:
        image = cv2.resize(image, ((image.shape[1] + 1) // 2, (image.shape[0] + 1) // 2))
    return image if image.shape[1::-1] == size else cv2.resize(image, size)
