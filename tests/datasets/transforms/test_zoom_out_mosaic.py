"""Objects are red rectangles on black, so the output shows where each box must be."""

import numpy as np
import pytest
from scipy.ndimage import binary_erosion

from mmship.datasets import ZoomOutMosaic

GRIDS = [(1, 1, 1), (2, 1, 1), (3, 1, 1), (2, 2, 1), (3, 2, 1), (4, 4, 1)]
TOLERANCE_PIXELS = 2


def make_sample(rng, box_count, is_ignored=False):
    width, height = (2 ** rng.uniform(0, 9, 2)).astype(int)
    image, boxes = np.zeros((height, width, 3), np.uint8), []
    for _ in range(box_count):
        size = np.ceil((width, height) * rng.uniform(0.2, 1, 2) ** 2).astype(int)
        size = np.array([width, height]) if is_ignored else size
        x, y = rng.integers((width, height) - size + 1)
        image[y : y + size[1], x : x + size[0], 2] = 255
        boxes.append([x, y, x + size[0], y + size[1]])
    return dict(
        img=image,
        gt_bboxes=np.array(boxes, np.float32).reshape(-1, 4),
        gt_bboxes_labels=np.full(box_count, int(is_ignored)),
        gt_ignore_flags=np.full(box_count, is_ignored),
    )


def iter_mosaics(scale, count, create_sample):
    np.random.seed(0)  # noqa: NPY002
    transform = ZoomOutMosaic(scale, GRIDS)
    for _ in range(count):
        mix_results = [create_sample() for _ in transform.get_indexes(range(10))]
        result = transform(create_sample() | {"mix_results": mix_results})
        assert result["img"].shape == (*scale[::-1], 3)
        yield result, result["img"][..., 2].astype(int) - result["img"][..., 0]


@pytest.mark.parametrize("scale", [(64, 64), (320, 192), (96, 256)])
def test_boxes_match_rendered_objects(scale):
    rng, checked_count = np.random.default_rng(0), 0

    def create_sample():
        return (
            make_sample(rng, 1, True) if rng.random() < 0.1 else make_sample(rng, rng.integers(3))
        )

    for result, redness in iter_mosaics(scale, 100, create_sample):
        boxes = result["gt_bboxes"]
        assert (boxes > -1e-3).all() and (boxes < np.tile(scale, 2) + 1e-3).all()
        assert (boxes[:, 2:] > boxes[:, :2]).all()
        assert result["gt_ignore_flags"][result["gt_bboxes_labels"] == 1].all()
        is_unannotated = redness > 160
        margin = TOLERANCE_PIXELS * np.array([-1, -1, 1, 1])
        for box in boxes.round().astype(int):
            x1, y1, x2, y2 = (box + margin).clip(0)
            is_unannotated[y1:y2, x1:x2] = False
            x1, y1, x2, y2 = (box - margin).clip(0)
            assert (redness[y1:y2, x1:x2] > 100).all()
            checked_count += x1 < x2 and y1 < y2
        # Boxes under one pixel are dropped, so only lines of that width may remain.
        assert not binary_erosion(is_unannotated, np.ones((2, 2))).any()
    assert checked_count > 50


def test_background_images_give_no_boxes():
    rng = np.random.default_rng(0)
    for result, _ in iter_mosaics((64, 64), 20, lambda: make_sample(rng, 0)):
        assert result["gt_bboxes"].shape == (0, 4) and not len(result["gt_bboxes_labels"])


def test_grids_with_equal_tile_counts_are_rejected():
    with pytest.raises(ValueError, match="distinct tile counts"):
        ZoomOutMosaic((64, 64), [(1, 2, 1), (2, 1, 1)])
