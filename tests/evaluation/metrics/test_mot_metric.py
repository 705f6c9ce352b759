from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData

import mmship
from mmship.datasets.video_datasets import ShipTracksDataset
from mmship.evaluation.metrics import MultiShipMetric
from mmship.io.image import write_image

FRAME_NUMBERS = range(1, 31)


@pytest.fixture(autouse=True)
def sequence():
    """A MOTChallenge sequence with a ship and its reflection, which is a distractor."""
    rows = (f"{n},1,11,11,20,8,1,1,1\n{n},2,11,31,20,8,0,12,1\n" for n in FRAME_NUMBERS)
    for number in FRAME_NUMBERS:
        write_image(Path(f"clip/img1/{number:06}.png"), np.zeros((48, 64, 3), np.uint8))
    Path("clip/gt").mkdir()
    Path("clip/gt/gt.txt").write_text("".join(rows))
    Path("clip/seqinfo.ini").write_text("[Sequence]\nframeRate=5\n")


def test_metric_applies_origin_and_distractors():
    dataset, metric = ShipTracksDataset("clip"), MultiShipMetric()
    for number in FRAME_NUMBERS:
        sample = dataset.prepare_data((0, number - 1))["data_samples"]
        sample.video_data_samples[0].pred_track_instances = InstanceData(
            bboxes=torch.tensor([[10.0, 10, 30, 18], [10, 30, 30, 38]]),
            labels=torch.zeros(2, dtype=torch.long),
            instances_id=torch.arange(2),
        )
        metric.process(None, [sample.to_dict()])
    assert metric.evaluate(1)["track/hota"] == pytest.approx(100)


def test_track_keeps_the_origin_of_mot_detections_and_applies_distractors():
    rows = (f"{number},-1,11,{y},20,8,0.9\n" for number in FRAME_NUMBERS for y in (11, 31))
    Path("det.txt").write_text("".join(rows))
    report = mmship.track("clip", detections="det.txt", truth="clip/gt/gt.txt", draw=False)
    tracks = np.loadtxt(report.folder / "tracks.txt", delimiter=",")
    assert set(tracks[:, 2]) == {11} and set(tracks[:, 1]) == {1, 2}
    assert report.summary["det_a"] == pytest.approx(100 * len(tracks) / 2 / len(FRAME_NUMBERS))
