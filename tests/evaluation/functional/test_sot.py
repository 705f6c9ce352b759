import numpy as np
import pytest

from mmship.evaluation.functional.sot import evaluate_sot


def test_evaluate_sot_matches_worked_example():
    ground_truth = np.array([[0, 0, 10, 10.0]] * 3 + [[np.nan] * 4])
    boxes = np.array([[0, 0, 10, 10.0], [3, 0, 10, 10], [18, 24, 10, 10], [0, 0, 1, 1]])
    scores = evaluate_sot(boxes, ground_truth)  # Distances 0, 3 and 30; IoUs 1, 7/13 and 0.
    assert scores.center_error == 11
    assert scores.mse == pytest.approx(((11**2 + 8**2 + 19**2) / 3) ** 0.5)
    assert scores.mad == pytest.approx((11 + 8 + 19) / 3)
    assert scores.precision == pytest.approx(100 * 2 / 3)
    assert scores.success_auc == pytest.approx(100 * (20 + 11 + 0) / 21 / 3)
