import numpy as np
import pytest

from mmship.annotations.anchor_kmeans import cluster_anchors
from mmship.structures.bbox import compute_iou, compute_wh_iou

CENTERS = np.array([[10, 5], [12, 40], [90, 20], [200, 150]])


@pytest.mark.parametrize("seed", range(3))
def test_cluster_anchors_recovers_known_clusters(seed):
    rng = np.random.default_rng(seed)
    box_sizes = rng.choice(CENTERS, 400) * rng.uniform(0.9, 1.1, (400, 2))
    anchors = cluster_anchors(box_sizes, 4, seed)
    np.testing.assert_allclose(anchors.sizes, CENTERS, rtol=0.04)
    assert anchors == cluster_anchors(box_sizes, 4, seed)
    curve = [cluster_anchors(box_sizes, count, seed).mean_iou for count in range(1, 6)]
    assert curve == sorted(curve)


def test_cluster_anchors_repeats_if_sizes_are_too_few():
    anchors = cluster_anchors(np.array([[30.0, 10.0]]), 5)
    assert (anchors.sizes, anchors.mean_iou) == ([(30, 10)] * 5, 1)


def test_wh_iou_equals_iou_of_centered_boxes():
    a, b = np.random.default_rng(0).uniform(1, 50, (2, 100, 2))
    centered = [np.hstack([-sides / 2, sides / 2]) for sides in (a, b)]
    np.testing.assert_allclose(compute_wh_iou(a, b), compute_iou(*centered))
