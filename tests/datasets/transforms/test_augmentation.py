import cv2
import numpy as np

from mmship.datasets import CameraFaults, PasteDistantShips, ZoomMosaic
from mmship.structures.bbox import compute_iou, xywh_to_xyxy


def make_sample(box):
    image = np.zeros((200, 300, 3), np.uint8)
    x1, y1, x2, y2 = box
    image[(y1 + y2) // 2 : y2, x1:x2] = image[y1:y2, x1 : (3 * x1 + x2) // 4] = (0, 0, 255)
    return dict(
        img=image,
        gt_bboxes=np.array([box], np.float32),
        gt_bboxes_labels=np.array([3]),
        gt_ignore_flags=np.array([False]),
    )


def find_red_components(image, level):
    mask = (image[..., 2].astype(int) - image[..., 0] > level).astype(np.uint8)
    return xywh_to_xyxy(cv2.connectedComponentsWithStats(mask)[2][1:, :4])


def test_zoom_mosaic_keeps_boxes_aligned_with_pixels():
    np.random.seed(0)  # noqa: NPY002
    transform, counts = ZoomMosaic((256, 160), mosaic_zoom=(0.3, 0.5), zoom=(0.5, 1)), set()
    for _ in range(60):
        result = transform(make_sample((110, 70, 170, 110)))
        boxes, components = result["gt_bboxes"], find_red_components(result["img"], 127)
        assert result["img"].shape == (160, 256, 3) and set(result["gt_bboxes_labels"]) == {3}
        assert np.abs(components[:, None] - boxes).max(axis=2).min(axis=1).max() <= 1
        counts.add(len(boxes))
    assert {1, 4} <= counts


def test_pasted_ships_are_small_and_annotated():
    np.random.seed(0)  # noqa: NPY002
    transform, pasted_count = PasteDistantShips(prob=1, most=1, widths=(0.08, 0.12)), 0
    for _ in range(40):
        result = transform(make_sample((50, 40, 250, 100)))
        for box in result["gt_bboxes"][1:]:
            if box[1] > 101:
                pasted_count += 1
                assert compute_iou(box, find_red_components(result["img"], 5)).max() > 0.7
            assert box[2] - box[0] <= 37 and box[3] > 100
        assert set(result["gt_bboxes_labels"]) == {3}
    assert pasted_count > 5


def test_camera_faults_preserves_boxes():
    before, after = (
        make_sample((50, 40, 250, 100)),
        CameraFaults(1)(make_sample((50, 40, 250, 100))),
    )
    assert after["img"].shape == before["img"].shape and (after["img"] != before["img"]).any()
    assert (after["gt_bboxes"] == before["gt_bboxes"]).all()


def test_zoom_mosaic_max_rows_gives_one_box_per_tile():
    np.random.seed(0)  # noqa: NPY002
    transform = ZoomMosaic((512, 320), mosaic=1, mosaic_zoom=(0.1, 0.1), shift=0, max_rows=4)
    results = [transform(make_sample((110, 70, 170, 110))) for _ in range(30)][1:]
    assert {len(result["gt_bboxes"]) for result in results} == {4, 9, 16}
    for result in results:
        boxes, components = result["gt_bboxes"], find_red_components(result["img"], 127)
        assert np.abs(components[:, None] - boxes).max(axis=2).min(axis=0).max() <= 1


def test_zoom_mosaic_limits_upscaling_to_max_gain():
    transform = ZoomMosaic((1200, 800), zoom=(1, 1), stretch=1, shift=0, mosaic=0, max_gain=2)
    ((x1, _, x2, _),) = transform(make_sample((110, 70, 170, 110)))["gt_bboxes"]
    assert abs(x2 - x1 - 120) <= 1


def test_paste_is_skipped_at_low_contrast():
    np.random.seed(0)  # noqa: NPY002
    transform = PasteDistantShips(prob=1)
    for level, is_visible in ((60, False), (255, True)):
        transform.sprites, counts = type(transform.sprites)(1), set()
        for _ in range(20):
            sample = make_sample((50, 40, 250, 100))
            sample["img"][sample["img"] > 0] = level
            counts.add(len(transform(sample)["gt_bboxes"]))
        assert transform.sprites and (counts != {1}) == is_visible
