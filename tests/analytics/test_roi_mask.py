from pathlib import Path

import cv2
import numpy as np
import pytest

from mmship import InputError
from mmship.analytics.roi_mask import RoiMask
from mmship.synthetic.scenes import render_harbor

SIZE = (320, 180)


@pytest.mark.parametrize("name", ["mask.png", "mask.jpg"])
@pytest.mark.parametrize(("sky_gain", "water_gain"), [(1, 1), (0.1, 0.1), (1, 0.08)])
def test_only_painted_pixels_are_excluded(name, sky_gain, water_gain):
    gains = np.where(np.arange(180) < 63, sky_gain, water_gain)[:, None, None]
    image = (render_harbor(SIZE, np.random.default_rng(0)) * gains).astype(np.uint8)
    image[:, :50] = 0
    cv2.imwrite(name, image)
    include_mask = RoiMask(Path(name), SIZE).include_mask
    assert not include_mask[:, :49].any() and include_mask[:, 68:].all()


@pytest.mark.parametrize(("black", "white"), [(0, 1), (0, 255), (16, 235)])
def test_binary_mask_keeps_single_pixels(black, white):
    image = np.full((9, 16), white, np.uint8)
    image[4, 8] = black
    cv2.imwrite("mask.png", image)
    assert (~RoiMask(Path("mask.png"), SIZE).include_mask).sum() == 20 * 20


def test_mask_without_black_raises_input_error():
    cv2.imwrite("mask.png", render_harbor(SIZE, np.random.default_rng(0)))
    with pytest.raises(InputError, match="needs both black"):
        RoiMask(Path("mask.png"), SIZE)
