import numpy as np
import pytest

from mmship.inference.preprocess import Preprocessor
from mmship.io.image import resize_antialiased


@pytest.mark.parametrize(
    ("image_size", "expected"),
    [
        ((1920, 1080), ((960, 540), (960, 544))),
        ((1080, 1920), ((540, 960), (544, 960))),
        ((200, 100), ((400, 200), (416, 224))),
        ((1, 1), ((2, 2), (64, 64))),
    ],
)
def test_input_has_image_aspect_ratio(image_size, expected):
    assert Preprocessor((960, 544), max_zoom=2).compute_sizes(image_size) == expected


@pytest.mark.parametrize("max_zoom", [None, 2])
def test_padded_size_is_bounded_and_stride_aligned(max_zoom):
    preprocessor = Preprocessor((960, 544), max_zoom=max_zoom)
    for image_size in (
        (10 ** np.random.default_rng(0).uniform(0, 4.5, (500, 2))).astype(int).tolist()
    ):
        scaled, padded = np.array(preprocessor.compute_sizes(image_size))
        assert (scaled <= padded).all() and not (padded % 32).any()
        assert padded.prod() <= 1.6 * 960 * 544 and padded.max() <= 8192
        assert np.abs(scaled - np.array(image_size) * scaled.max() / max(image_size)).max() <= 1


def test_downscaling_is_antialiased():
    for column in range(40, 48):
        image = np.zeros((128, 128, 3), np.uint8)
        image[:, column] = 255
        assert resize_antialiased(image, (16, 16)).max() >= 30
