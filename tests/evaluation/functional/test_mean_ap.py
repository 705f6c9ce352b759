import numpy as np
import pytest
from mmdet.evaluation.functional.mean_ap import average_precision, tpfp_default
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmship.evaluation.functional.mean_ap import AP_METRIC_NAMES, evaluate_detections
from mmship.structures.instances import Detections, GroundTruth

CLASSES = ("a", "b", "c")


def make_random_images(seed, difficult_fraction=0.0):
    """Return crowded images with missed boxes, duplicates, wrong classes and no boxes."""
    rng, images = np.random.default_rng(seed), []
    for count in rng.integers(0, 9, 25):
        top_left = rng.uniform(0, 40, (count, 2))
        boxes = np.hstack([top_left, top_left + rng.uniform(20, 60, (count, 2))])
        ground_truth = GroundTruth(
            boxes, rng.integers(0, 3, count), rng.random(count) < difficult_fraction
        )
        gt_indices = rng.integers(
            0, max(count, 1), count * rng.choice([0, 2, 50], p=[0.1, 0.8, 0.1])
        )
        detections = Detections(
            boxes[gt_indices] + rng.normal(0, 3, (len(gt_indices), 4)),
            np.where(rng.random(len(gt_indices)) < 0.7, ground_truth.labels[gt_indices], 0),
            rng.random(len(gt_indices)),
        )
        images.append((detections, ground_truth))
    return images


def build_coco(images, side):
    coco = COCO()
    annotations = []
    for image_id, pair in enumerate(images):
        for index, box in enumerate(pair[side].boxes):
            annotations.append(
                dict(
                    id=len(annotations) + 1,
                    image_id=image_id,
                    category_id=pair[side].labels[index],
                    bbox=[*box[:2], *(box[2:] - box[:2])],
                    area=np.prod(box[2:] - box[:2]),
                    iscrowd=int(side and pair[1].difficult[index]),
                    score=0 if side else round(pair[0].scores[index], 2),
                )
            )
    coco.dataset = dict(
        images=[dict(id=index) for index in range(len(images))],
        categories=[dict(id=index) for index in range(3)],
        annotations=annotations,
    )
    coco.createIndex()
    return coco


@pytest.mark.parametrize("seed", range(6))
def test_coco_ap_agrees_with_pycocotools(seed):
    images = make_random_images(seed, difficult_fraction=0.2 * (seed % 2))
    images = [
        (Detections(d.boxes, d.labels, d.scores.round(2)), ground_truth)
        for d, ground_truth in images
    ]
    reference = COCOeval(build_coco(images, 1), build_coco(images, 0), "bbox")
    reference.evaluate()
    reference.accumulate()
    precision = 100 * reference.eval["precision"][..., 0, -1]
    actual = evaluate_detections(images, CLASSES)
    assert (actual.ap, actual.ap50) == pytest.approx((precision.mean(), precision[0].mean()))
    assert [class_scores.ap for class_scores in actual.classes.values()] == pytest.approx(
        precision.mean(axis=(0, 1))
    )
    medium = reference.eval["precision"][..., 2, -1]
    assert evaluate_detections(images, CLASSES, (32**2, 96**2)).ap == pytest.approx(
        100 * medium.mean()
    )


@pytest.mark.parametrize("seed", range(4))
def test_voc_ap_agrees_with_mmdetection(seed):
    images = make_random_images(seed)
    for label, actual in enumerate(evaluate_detections(images, CLASSES).classes.values()):
        true_positives, scores = [], []
        for detections, ground_truth in images:
            rows = np.column_stack([detections.boxes, detections.scores])[
                detections.labels == label
            ]
            true_positives += [
                *tpfp_default(
                    rows, ground_truth.boxes[ground_truth.labels == label], np.empty((0, 4))
                )[0][0]
            ]
            scores += [*rows[:, 4]]
        true_positives = np.cumsum(np.array(true_positives, float)[np.argsort(scores)[::-1]])
        # The epsilon keeps 3/10 from falling below mmdet's 0.1 * 3.
        curve = (
            true_positives / actual.boxes + 1e-12,
            true_positives / np.arange(1, len(true_positives) + 1),
        )
        assert actual.voc_all_point == pytest.approx(100 * average_precision(*curve, "area"), 1e-5)
        assert actual.voc_11_point == pytest.approx(
            100 * average_precision(*curve, "11points"), 1e-5
        )


def test_difficult_boxes_and_absent_classes_do_not_count():
    boxes, labels = np.array([[0.0, 0, 9, 9], [20, 20, 30, 30]]), np.zeros(2, int)
    ground_truth = GroundTruth(boxes, labels, np.array([True, False]))
    scores = evaluate_detections(
        [(Detections(boxes, labels, np.array([0.9, 0.1])), ground_truth)], CLASSES
    )
    assert [getattr(scores, key) for key in AP_METRIC_NAMES] == [100] * 4
    assert (scores.classes["a"].boxes, scores.classes["b"].ap) == (1, None)


def test_no_detections_score_zero():
    images = [
        (detections.filter_by_score(2), ground_truth)
        for detections, ground_truth in make_random_images(0)
    ]
    assert [getattr(evaluate_detections(images, CLASSES), key) for key in AP_METRIC_NAMES] == [
        0
    ] * 4
