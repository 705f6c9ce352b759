from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from mmship import InputError
from mmship.io.image import read_image, read_image_size

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_read_image_applies_exif_orientation(extension, orientation):
    path, exif = Path(f"船 a.{extension}"), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS).save(path, exif=exif, lossless=True)
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image)
    assert read_image_size(path) == upright.size
    np.testing.assert_allclose(read_image(path)[..., ::-1], np.array(upright), atol=2)


def test_read_image_converts_gray_16_bit_and_alpha_to_bgr():
    gray = PIXELS[..., 0]
    for pixels in (gray, gray.astype(np.uint16) * 257, np.dstack([gray] * 3 + [gray * 0 + 255])):
        Image.fromarray(pixels).save("a.png")
        np.testing.assert_array_equal(read_image(Path("a.png")), np.dstack([gray] * 3))


@pytest.mark.parametrize("extension", ["jpg", "png"])
@pytest.mark.parametrize("fraction", [0, 0.05, 0.7])
def test_read_image_rejects_truncated_file(extension, fraction):
    path = Path(f"a.{extension}")
    Image.fromarray(PIXELS).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(InputError, match=f"a.{extension}: not a readable image"):
        read_image(path)


def test_read_image_rejects_oversized_image():
    Image.new("1", (13_000, 13_000)).save("huge.png")
    with pytest.raises(InputError, match="160 megapixels"):
        read_image(Path("huge.png"))
