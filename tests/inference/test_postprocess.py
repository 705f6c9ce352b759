import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms

from mmship.inference.postprocess import Postprocessor

SIZE = (400, 400)


@pytest.mark.parametrize("seed", range(10))
def test_nms_matches_torchvision(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 100, (150, 2))
    boxes = np.hstack([corners, corners + rng.uniform(1, 80, (150, 2))])
    scores = rng.random((150, 3))
    detections = Postprocessor(0.3, 1000, 0.5, 1000)(boxes, scores, SIZE, SIZE)
    indices, labels = np.nonzero(scores >= 0.3)
    kept = batched_nms(*map(torch.tensor, (boxes[indices], scores[indices, labels], labels)), 0.5)
    np.testing.assert_array_equal(detections.boxes, boxes[indices[kept]])
    np.testing.assert_array_equal(detections.labels, labels[kept])


def test_postprocess_rescales_boxes_and_drops_those_in_padding():
    boxes = np.array([[-5, 10, 50, 60], [10, 51, 30, 64], [30, 30, 20, 40]], np.float32)
    detections = Postprocessor(0, 10, 0.5, 10)(boxes, np.zeros((3, 1)), (100, 50), (200, 150))
    assert detections.boxes.tolist() == [[0, 30, 100, 150]]


@pytest.mark.parametrize("min_score", [0.001, 0.5])
def test_voted_box_is_independent_of_min_score(min_score):
    boxes = np.array([[0, 0, 100, 50], [8, 0, 100, 50], [200, 0, 300, 50]], np.float32)
    postprocessor = Postprocessor(min_score, 10, 0.5, 10, vote_iou=0.7)
    detections = postprocessor(boxes, np.array([[0.75], [0.25], [0.01]]), SIZE, SIZE)
    assert (
        detections.boxes.tolist() == [[2, 0, 100, 50], [200, 0, 300, 50]][: 1 + (min_score < 0.01)]
    )


def test_postprocess_returns_empty_below_score_threshold():
    detections = Postprocessor(0.5, 10, 0.5, 10, 0.7)(np.ones((5, 4)), np.zeros((5, 2)), SIZE, SIZE)
    assert detections.boxes.shape == (0, 4)
