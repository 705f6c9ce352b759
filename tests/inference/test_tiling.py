import cv2
import numpy as np
import pytest

from mmship.inference.tiling import detect_tiled
from mmship.structures.bbox import compute_iou, xywh_to_xyxy
from mmship.structures.instances import Detections


def detect_blobs(image):
    """Like a network, run at a width of 960 pixels and report truncated ships too."""
    stride = max(image.shape[1] // 960, 1)
    stats = cv2.connectedComponentsWithStats(image[::stride, ::stride, 0].copy())[2][1:]
    boxes = xywh_to_xyxy(stats[:, :4] * float(stride))
    return Detections(boxes, np.zeros(len(boxes), int), np.full(len(boxes), 0.9))


@pytest.mark.parametrize("seed", range(3))
def test_tiling_detects_each_ship_in_4k_frame_once(seed):
    rng = np.random.default_rng(seed)
    origins = np.mgrid[0:3800:53, 0:1700:47].reshape(2, -1).T + rng.integers(0, 30, 2)
    gt_boxes = xywh_to_xyxy(np.hstack([origins, np.tile([10, 5], (len(origins), 1))]))
    gt_boxes = np.vstack([gt_boxes, [[500, 1800, 2900, 2100], [3830, 2155, 3840, 2160]]])
    image = np.zeros((2160, 3840, 3), np.uint8)
    for x1, y1, x2, y2 in gt_boxes:
        image[y1:y2, x1:x2] = 255
    detections = detect_tiled(lambda images: list(map(detect_blobs, images)), image, (960, 544))
    assert len(detections.boxes) == len(gt_boxes)
    assert (compute_iou(gt_boxes[:, None], detections.boxes).max(axis=1) > 0.95).all()


@pytest.mark.parametrize("left", [100, 440, 500, 540])
def test_tiling_keeps_overlapping_ships(left):
    """The ships overlap at IoU 0.38. They are in one tile, in both, or one is truncated."""
    gt_boxes = np.array([[left, 100, left + 60, 130], [left + 27, 100, left + 87, 130]], float)
    image = np.zeros((400, 1000, 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate(gt_boxes.astype(int)):
        image[y1:y2, x1:x2, channel] = 255

    def detect_channels(image):
        boxes = np.vstack([detect_blobs(image[..., channel:]).boxes for channel in range(2)])
        return Detections(boxes, np.zeros(len(boxes), int), np.full(len(boxes), 0.9))

    detections = detect_tiled(lambda images: list(map(detect_channels, images)), image, (608, 416))
    assert sorted(detections.boxes.tolist()) == gt_boxes.tolist()


def test_tiling_removes_unmatched_duplicates():
    boxes = np.array([[450.0, 100, 510, 130], [460, 100, 520, 130]])
    first, both = (Detections(boxes, np.zeros(2, int), np.array([0.9, 0.8]))[:n] for n in (1, 2))
    image = np.zeros((400, 1000, 3), np.uint8)
    detections = detect_tiled(lambda images: [first[:0], both, first[:0]], image, (608, 416))
    assert detections.boxes.tolist() == first.boxes.tolist()
