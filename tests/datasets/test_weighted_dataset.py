from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from mmengine.registry import init_default_scope

from mmship.datasets import WeightedDataset

IMAGE_COUNTS = {"a/data": 1, "b/data": 9, "backgrounds": 4}


@pytest.fixture
def dataset_config(dataset_directory):
    init_default_scope("mmdet")
    for root, image_count in IMAGE_COUNTS.items():
        Path(root).mkdir(parents=True)
        for index in range(image_count):
            cv2.imwrite(f"{root}/{index}.png", np.zeros((8, 8, 3), np.uint8))
            Path(f"{root}/{index}.txt").write_text("" if root == "backgrounds" else "0 .5 .5 .5 .5")
    data_root, *more_roots = IMAGE_COUNTS
    return dict(
        type="ShipDataset",
        data_root=data_root,
        more_roots=more_roots,
        val_data=str(dataset_directory),
    )


@pytest.mark.parametrize(
    ("options", "relative_frequencies"),
    [
        ({}, [1, 9, 4]),
        (dict(size_exponent=0), [1, 1, 1]),
        (dict(size_exponent=0.5, weights={"backgrounds": 3}), [1, 3, 6]),
        (dict(weights={"data": 2, "backgrounds": 0}), [1, 9, 0]),
    ],
)
def test_root_frequencies_follow_weights(dataset_config, options, relative_frequencies):
    np.random.seed(0)  # noqa: NPY002
    dataset = WeightedDataset(dataset_config, epoch_size=2000, **options)
    counts = Counter(Path(dataset[i]["img_path"]).parent.resolve() for i in range(len(dataset)))
    frequencies = [counts[Path(root).resolve()] / 2000 for root in IMAGE_COUNTS]
    expected = np.divide(relative_frequencies, sum(relative_frequencies))
    assert frequencies == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("weights", [{"data": -1}, {"data": 0, "backgrounds": 0}])
def test_invalid_weights_are_rejected(dataset_config, weights):
    with pytest.raises(ValueError, match="weights must be non-negative"):
        WeightedDataset(dataset_config, weights)
