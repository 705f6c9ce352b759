import cv2
import numpy as np
import pytest

from mmship.analytics.roi_mask import RoiMask
from mmship.inference.preprocess import Preprocessor
from mmship.pipeline.roi_detector import crop_detector_to_mask
from mmship.structures.instances import Detections

SIZE = (1920, 1080)


@pytest.fixture
def roi_mask(tmp_path):
    image = np.zeros((108, 192), np.uint8)
    image[60:] = 255
    cv2.imwrite(tmp_path / "mask.png", image)
    return RoiMask(tmp_path / "mask.png", SIZE)


@pytest.mark.parametrize(
    ("box", "expected_shapes"),
    [((400, 560, 700, 700), [(316, 960)]), ((400, 300, 900, 1000), [(316, 960), (1080, 1920)])],
    ids=["inside", "truncated"],
)
def test_crop_keeps_scale_and_box(roi_mask, box, expected_shapes):
    def detect_bright_box(image):
        shapes.append(image.shape[:2])
        x, y, width, height = cv2.boundingRect(image[..., 0].copy())
        return Detections(np.array([[x, y, x + width, y + height]]), np.zeros(1, int), np.ones(1))

    shapes, image = [], np.zeros((1080, 1920, 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2]] = 255
    preprocessor = Preprocessor((960, 544), max_zoom=1.0)
    detections = crop_detector_to_mask(detect_bright_box, preprocessor, roi_mask)(image)
    np.testing.assert_allclose(detections.boxes, [box], atol=1)
    assert shapes == expected_shapes


@pytest.mark.parametrize("max_zoom", [None, 2.0])
def test_rescaling_model_gets_the_full_frame(roi_mask, max_zoom):
    preprocessor = Preprocessor((960, 544), max_zoom=max_zoom)
    assert crop_detector_to_mask(print, preprocessor, roi_mask) is print
