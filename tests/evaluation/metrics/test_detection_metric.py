import json
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.datasets import CocoDataset
from mmdet.evaluation import DumpDetResults
from mmengine import load
from mmengine.dataset import pseudo_collate
from mmengine.evaluator import Evaluator
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmship import InputError
from mmship.annotations.loader import open_dataset
from mmship.apis.evaluate import evaluate_detector
from mmship.datasets.ship_dataset import ShipDataset
from mmship.evaluation.metrics import ShipMetric
from mmship.io.image import write_image
from mmship.structures.bbox import xywh_to_xyxy
from mmship.structures.instances import Detections

CLASSES = ("ferry", "tug")
LOAD_STEPS = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations", with_bbox=True)]
PACK_STEP = dict(type="PackDetInputs")
FLIPS = [dict(type="RandomFlip", prob=prob) for prob in (1.0, 0.0)]
TTA_STEP = dict(type="TestTimeAug", transforms=[FLIPS, [PACK_STEP]])  # The default of test.py.


@pytest.fixture(autouse=True)
def mmdet_scope():
    with DefaultScope.overwrite_default_scope("mmdet"):
        yield


def write_random_dataset(seed, ignore_fraction=0.15):
    """Return each image's detections, and their AP50 and AP by pycocotools."""
    rng, images, records, results, all_detections = np.random.default_rng(seed), [], [], [], []
    for image_id, count in enumerate(rng.integers(0, 7, 16)):
        write_image(Path(f"{image_id}.png"), np.full((120, 160, 3), image_id, np.uint8))
        images.append(dict(id=image_id, file_name=f"{image_id}.png", width=160, height=120))
        is_crowd, labels = rng.random(count) < 0.25, rng.integers(0, 2, count)
        boxes = np.c_[rng.integers(0, 40, (count, 2)), rng.integers(10, 26, (count, 2))]
        noisy = boxes.repeat(3, axis=0) + rng.normal(0, 1.5, (3 * count, 4))
        noisy = np.vstack([noisy, np.c_[rng.uniform(0, 60, (5, 2)), rng.uniform(5, 20, (5, 2))]])
        boxes[is_crowd, 2:] *= 3
        for box, label, crowd in zip(boxes.tolist(), labels.tolist(), is_crowd, strict=True):
            records.append(
                dict(id=len(records) + 1, image_id=image_id, category_id=label, bbox=box)
                | dict(area=box[2] * box[3], iscrowd=int(crowd))
                | dict(ignore=int(rng.random() < ignore_fraction))
            )
        labels = np.r_[labels.repeat(3), rng.integers(0, 2, 5)]
        scores = rng.permutation(len(labels)) / 32  # Exact in float32, and tied across images.
        results.append(np.c_[np.full(len(labels), image_id), noisy, scores, labels])
        all_detections.append(Detections(xywh_to_xyxy(noisy), labels, scores))
    categories = [dict(id=index, name=name) for index, name in enumerate(CLASSES)]
    content = dict(info={}, images=images, annotations=records, categories=categories)
    Path("val.json").write_text(json.dumps(content))
    coco = COCO("val.json")
    reference = COCOeval(coco, coco.loadRes(np.vstack(results)), "bbox")
    for step in (reference.evaluate, reference.accumulate, reference.summarize):
        step()
    return all_detections, pytest.approx(100 * reference.stats[[1, 0]])


def build_ship_dataset(last_step=PACK_STEP):
    options = dict(metainfo=dict(classes=CLASSES), pipeline=[*LOAD_STEPS, last_step])
    return ShipDataset(data_root=".", split="val", test_mode=True, **options)


def build_evaluator(*metrics):
    evaluator = Evaluator([ShipMetric(), *metrics])
    evaluator.dataset_meta = dict(classes=CLASSES)
    return evaluator


def run_test_loop(dataset, all_detections, *metrics):
    evaluator = build_evaluator(*metrics)
    for index, detections in enumerate(all_detections):
        batch = pseudo_collate([dataset[index]])
        sample = batch["data_samples"][0]
        sample = sample[0] if isinstance(sample, list | tuple) else sample  # As DetTTAModel does.
        arrays = dict(bboxes=detections.boxes, labels=detections.labels, scores=detections.scores)
        sample.pred_instances = InstanceData(**{k: torch.tensor(v) for k, v in arrays.items()})
        evaluator.process([sample], batch)
    scores = evaluator.evaluate(len(dataset))
    return scores["ship/ap50"], scores["ship/ap"]


@pytest.mark.parametrize("seed", range(8))
def test_crowd_and_ignore_flags_agree_with_pycocotools(seed):
    all_detections, expected = write_random_dataset(seed)
    assert run_test_loop(build_ship_dataset(), all_detections) == expected

    def detect(image):
        return all_detections[image[0, 0, 0]]

    detect.classes = CLASSES
    scores = evaluate_detector(detect, open_dataset(".").read("val"))
    assert (scores.ap50, scores.ap) == expected


def test_flip_augmentation_keeps_the_ground_truth():
    all_detections, expected = write_random_dataset(0, ignore_fraction=0)
    options = dict(metainfo=dict(classes=CLASSES), pipeline=[*LOAD_STEPS, TTA_STEP])
    coco_dataset = CocoDataset(
        ann_file="val.json", data_prefix=dict(img="."), test_mode=True, **options
    )
    assert run_test_loop(coco_dataset, all_detections) == expected
    assert run_test_loop(build_ship_dataset(TTA_STEP), all_detections) == expected


def test_dumped_predictions_evaluate_offline():
    all_detections, expected = write_random_dataset(0)
    run_test_loop(build_ship_dataset(), all_detections, DumpDetResults("results.pkl"))
    samples = load("results.pkl")
    scores = build_evaluator().offline_evaluate(samples)
    assert (scores["ship/ap50"], scores["ship/ap"]) == expected
    with pytest.raises(InputError, match=r"other\.png: has no ground truth"):
        build_evaluator().offline_evaluate([samples[0] | dict(img_path="other.png")])
