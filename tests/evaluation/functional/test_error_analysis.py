import numpy as np
import pytest

from mmship.evaluation.functional.error_analysis import (
    analyze_detections,
    compute_confusion_matrix,
    match_detections,
)
from mmship.evaluation.functional.mean_ap import evaluate_detections, rank_detections
from mmship.structures.instances import Detections, GroundTruth


def make_box_row(*columns):
    return np.array([[100 * column, 0, 100 * column + 50, 50] for column in columns], float)


def test_confusion_matrix_counts_each_error_type():
    ground_truth = GroundTruth(make_box_row(0, 1, 2, 3), np.array([0, 0, 1, 1]), np.arange(4) == 3)
    detections = Detections(make_box_row(0, 0, 1, 3, 4), np.array([0, 0, 1, 0, 1]), -np.arange(5.0))
    match_result = match_detections(detections, ground_truth)
    assert compute_confusion_matrix([match_result], 2).tolist() == [[1, 1, 0], [0, 0, 1], [1, 1, 0]]
    assert (
        match_result.true_positive_mask.sum(),
        match_result.false_positive_mask.sum(),
        match_result.false_negative_mask.sum(),
    ) == (1, 3, 2)


def test_detections_inside_an_ignored_region_are_no_errors():
    boxes = np.array([[0.0, 0, 250, 50], [0, 0, 50, 50]])
    ground_truth = GroundTruth(boxes, np.array([-1, 0]), np.array([True, False]))
    detections = Detections(make_box_row(0, 1, 2, 3), np.zeros(4, int), -np.arange(4.0))
    result = match_detections(detections, ground_truth)
    assert compute_confusion_matrix([result], 1).tolist() == [[1, 0], [1, 0]]


def make_noisy_images(rng, count):
    ground_truth = GroundTruth(make_box_row(0, 1, 2), np.zeros(3, int), np.zeros(3, bool))
    jittered = (ground_truth.boxes + rng.normal(0, 7, (3, 4)) for _ in range(count))
    return [
        (Detections(boxes, ground_truth.labels, rng.random(3)), ground_truth) for boxes in jittered
    ]


@pytest.mark.parametrize("seed", range(5))
def test_weighting_images_equals_repeating_them(seed):
    rng = np.random.default_rng(seed)
    images, repeats = make_noisy_images(rng, 12), rng.integers(4, size=12)
    repeated = [image for image, count in zip(images, repeats, strict=True) for _ in range(count)]
    expected = evaluate_detections(repeated, ["ship"]).ap
    assert 100 * rank_detections(images, 0).compute_precisions(repeats).mean() == pytest.approx(
        expected
    )


def test_confidence_interval_narrows_with_more_images():
    rng = np.random.default_rng(0)
    few, many = (
        analyze_detections(make_noisy_images(rng, n), ["ship"]).as_dict() for n in (10, 160)
    )
    assert 2.5 < np.ptp(few["ap_interval"]) / np.ptp(many["ap_interval"]) < 6
    assert many["sizes"]["large"] == {"boxes": 0, "ap50": None, "ap": None}
