import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmdet.registry import DATASETS
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.evaluator import Evaluator
from mmengine.registry import init_default_scope
from mmengine.runner import set_random_seed
from mmengine.structures import InstanceData

from mmship import InputError
from mmship.annotations.voc import format_voc_xml
from mmship.config_tools.builder import read_config
from mmship.datasets import DarknetColor, DarknetJitter, SeaShipsDataset, ShipDataset
from mmship.io.image import read_image

BOXES = np.array([[0.0, 0, 3, 2], [100, 40, 192, 128]])


@pytest.fixture
def seaships_root(dataset_directory):
    """A dataset in the published SeaShips layout, at the configs' default `data_root`."""
    init_default_scope("mmdet")
    root = Path("data/SeaShips")
    for directory in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (root / directory).mkdir(parents=True)
    for index, name in enumerate(SeaShipsDataset.METAINFO["classes"]):
        shutil.copy(dataset_directory / "train/train-001.jpg", root / f"JPEGImages/{index:06}.jpg")
        labels = format_voc_xml("", (192, 128), [name] * 2, BOXES, [False] * 2)
        (root / f"Annotations/{index:06}.xml").write_text(labels)
    (root / "ImageSets/Main/test.txt").write_text("\n".join(f"{n:06}" for n in range(6)))
    return root


def test_ground_truth_as_predictions_scores_100(seaships_root):
    config = read_config("paper")
    dataset, evaluator = (
        DATASETS.build(config.test_dataloader.dataset),
        Evaluator(config.test_evaluator),
    )
    evaluator.dataset_meta = dataset.metainfo
    for label, item in enumerate(dataset):
        sample = item["data_samples"]
        sample.pred_instances = InstanceData(
            bboxes=torch.tensor(BOXES), labels=torch.full((2,), label), scores=torch.ones(2)
        )
        evaluator.process([sample])
    metrics = evaluator.evaluate(len(dataset))
    assert len(metrics) == 4 * 7 and set(metrics.values()) == {100}


def test_classes_default_to_train_split(dataset_directory):
    dataset = ShipDataset(data_root=str(dataset_directory), split="val")
    assert (len(dataset), dataset.metainfo["classes"]) == (7, ("cargo", "ferry", "sailboat"))


def test_unknown_class_raises_input_error(seaships_root):
    options = dict(data_root=str(seaships_root), ann_file="ImageSets/Main/test.txt")
    assert len(SeaShipsDataset(**options)) == 6
    with pytest.raises(InputError, match=r"000001\.xml: unknown class 'bulk cargo carrier'"):
        SeaShipsDataset(**options, metainfo=dict(classes=("ore carrier",)))


def test_jitter_keeps_boxes_aligned_with_pixels():
    set_random_seed(0)
    image = np.zeros((100, 200, 3), np.uint8)
    image[20:50, 10:60, 2] = 255
    jitter, ignore_flags = DarknetJitter((160, 128), zoom=(0.7, 1.5)), set()
    for _ in range(100):
        result = jitter(
            dict(
                img=image,
                gt_bboxes=HorizontalBoxes([[10.0, 20, 60, 50]]),
                gt_bboxes_labels=np.array([4]),
                gt_ignore_flags=np.array([False]),
            )
        )
        x, y, w, h = cv2.boundingRect((result["img"][..., 2] > 130).astype(np.uint8))
        ignore_flags.add(tuple(result["gt_ignore_flags"]))
        if len(result["gt_bboxes"]):
            np.testing.assert_allclose(result["gt_bboxes"].tensor[0], [x, y, x + w, y + h], atol=1)
        else:
            assert min(w, h) <= 1
    assert ignore_flags == {(), (False,), (True,)}  # Dropped, kept and ignored.


def test_color_jitter_stays_within_limits():
    set_random_seed(0)
    red_pixel = cv2.cvtColor(np.array([[[2, 120, 120]]], np.uint8), cv2.COLOR_HSV2BGR)
    shifted = np.vstack([DarknetColor()(dict(img=red_pixel))["img"] for _ in range(300)])
    hue, *other_channels = cv2.cvtColor(shifted, cv2.COLOR_BGR2HSV)[:, 0].T.astype(int)
    hue_shift = (hue - 2 + 90) % 180 - 90
    assert (hue_shift.min(), hue_shift.max()) == pytest.approx((-18, 18), abs=2)
    for values in other_channels:
        assert (values.min(), values.max()) == pytest.approx((80, 180), abs=5)


def test_12_bit_image_loads_as_in_inference():
    init_default_scope("mmdet")
    Path("data").mkdir()
    cv2.imwrite("data/a.png", np.full((32, 48, 3), 3000, np.uint16))
    Path("data/a.txt").write_text("0 0.5 0.5 0.5 0.5")
    shutil.copytree("data", "other")
    dataset = ShipDataset(
        data_root="data", val_data="other", pipeline=[dict(type="LoadImageFromFile")]
    )
    image = dataset[0]["img"]
    assert (image == 187).all() and np.array_equal(image, read_image(Path("data/a.png")))


def test_default_tta_flips_before_padding(dataset_directory):
    init_default_scope("mmdet")
    flips = [dict(type="RandomFlip", prob=prob) for prob in (1.0, 0.0)]
    pipeline = [
        dict(type="LoadImageFromFile"),
        dict(type="FitInput", scale=(256, 128)),
        dict(type="LoadAnnotations", with_bbox=True),
        dict(type="TestTimeAug", transforms=[flips, [dict(type="PackDetInputs")]]),
    ]
    dataset = ShipDataset(data_root=str(dataset_directory), pipeline=pipeline, test_mode=True)
    flipped, original = dataset[0]["inputs"]
    assert flipped.shape == (3, 128, 256) and flipped[..., :192].equal(original[..., :192].flip(2))
