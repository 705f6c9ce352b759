import numpy as np
import pytest

from mmship import Detector, InputError
from mmship.inference.metadata import ExportMetadata
from mmship.inference.postprocess import Postprocessor
from mmship.inference.predictor import Predictor
from mmship.inference.preprocess import Preprocessor
from mmship.synthetic.scenes import render_scene


@pytest.mark.parametrize(
    ("side", "expected_batches"),
    [
        (128, [(8, 128), (2, 128), (1, 128), (2, 64)]),
        (2048, [(2, 2048)] * 5 + [(1, 2048), (2, 64)]),
    ],
)
def test_batches_are_grouped_by_padded_size_and_bounded(side, expected_batches):
    batches = []

    def score_first_pixel(images):
        batches.append(images.shape[:2])
        return np.tile([0.0, 0, 9, 9], (len(images), 1, 1)), images[:, :1, 0, :1]

    preprocessor = Preprocessor((side, side), max_zoom=1)
    metadata = ExportMetadata(("ship",), False, preprocessor, Postprocessor(0, 9, 0.5, 9))
    sides = [side - index for index in range(11)]
    sides[3:3] = 50, 60
    images = [np.full((side, side, 3), index, np.uint8) for index, side in enumerate(sides)]
    results = Predictor(score_first_pixel, metadata).detect_batch(images)
    assert [detections.scores.item() for detections in results] == list(range(13))
    assert batches == expected_batches


@pytest.mark.parametrize("parallel", [False, True])
def test_detect_batch_matches_single_calls(parallel):
    rng = np.random.default_rng(0)
    images = [render_scene((width, 128), rng)[0] for width in (192, 256, 190, 192, 180, 192)]
    detector = Detector(min_score=0.01, device="cpu", parallel=parallel)
    for image, actual in zip(images, detector.detect_batch(iter(images)), strict=True):
        expected = detector(image)
        assert len(expected.scores)
        np.testing.assert_array_equal(actual.boxes, expected.boxes)
        np.testing.assert_array_equal(actual.scores, expected.scores)
    assert detector.detect_batch([]) == []
    with pytest.raises(InputError, match="8-bit BGR"):
        detector.detect_batch([images[0], images[0][..., 0]])
