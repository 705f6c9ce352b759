import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import torch
from mmengine import Config

import mmship
from mmship.annotations.loader import open_dataset
from mmship.models import MobileNetV4
from mmship.models.utils import hub_init
from mmship.structures.bbox import get_box_sizes


def test_input_size_follows_image_size(dataset_directory):
    config = Config.fromfile(mmship.write_config(dataset_directory))
    loaders = (config.train_dataloader, config.val_dataloader, config.test_dataloader)
    transforms = [
        transform
        for loader in loaders
        for transform in loader.dataset.pipeline
        if "scale" in transform
    ]
    assert [tuple(transform.scale) for transform in transforms] == [(192, 128)] * 3


def test_failed_backbone_download_suggests_local_file(run_cli, dataset_directory, monkeypatch):
    def raise_connection_error(*arguments):
        raise ConnectionError

    monkeypatch.setattr(hub_init.huggingface_hub, "try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr(hub_init.huggingface_hub, "hf_hub_download", raise_connection_error)
    exit_code, _, error = run_cli("train", dataset_directory)
    assert exit_code == 2 and "--backbone FILE" in error and not Path("work_dirs").exists()


def test_two_ranks_fine_tune_bundled_weights_on_voc_and_yolo(
    run_python, dataset_directory, free_port
):
    Path("yolo").mkdir()
    for annotation in open_dataset(dataset_directory).read("train")[:5]:
        boxes_cxcywh = np.hstack(
            [
                annotation.boxes[:, :2] + get_box_sizes(annotation.boxes) / 2,
                get_box_sizes(annotation.boxes),
            ]
        )
        rows = np.column_stack([np.zeros(len(boxes_cxcywh)), boxes_cxcywh / (annotation.size * 2)])
        np.savetxt(Path(shutil.copy(annotation.image_path, "yolo")).with_suffix(".txt"), rows)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={free_port}"]
    options = ["--weights", "bundled", "--single-class", "--epochs", "4", "--batch-size", "4"]
    log = run_python(
        *torchrun, "-m", "mmship", "train", dataset_directory, "yolo", *options, HF_HUB_OFFLINE="1"
    )
    metrics = json.loads(Path("work_dirs/train-1/metrics.json").read_text())
    # Two images are near-duplicates, and stay in the same split.
    assert log.count("train: 19 images; boxes: ship") == log.count("val: 9 images") == 1
    assert len(Path("work_dirs/train-1/held-out.txt").read_text().splitlines()) == 2
    assert list(metrics["classes"]) == ["ship"] and metrics["ap50"] > 50


def test_bundled_recipe_trains_and_resumes(run_cli, dataset_directory, monkeypatch):
    shutil.copytree(dataset_directory, "validation")
    Path("backgrounds").mkdir()
    for index in range(3):
        cv2.imwrite(f"backgrounds/{index}.png", np.full((90, 120, 3), 40 * index, np.uint8))
        Path(f"backgrounds/{index}.txt").touch()
    Path("a.py").write_text(
        "_base_ = 'mmship::bundled.py'\n"
        "model = dict(backbone=dict(depths=(1, 1)))\n"
        "train_dataloader = dict(num_workers=0, dataset=dict(dataset=dict(epoch_size=6)))\n"
        "val_dataloader = dict(num_workers=0)\n"
    )
    batches, forward = [], MobileNetV4.forward

    def record_and_forward(self, x):
        if self.training:
            batches.append(x)
        # One NaN batch must reach neither the weights nor their moving average.
        return forward(self, x * torch.nan if self.training and len(batches) == 2 else x)

    monkeypatch.setattr(MobileNetV4, "forward", record_and_forward)
    command = ["train", dataset_directory, "backgrounds", "--out", "run"]
    options = ["--model", "a.py", "--backbone", "none", "--val-data", "validation"]
    options += ["--size", "64x64", "--batch-size", "2", "--epochs", "1"]
    exit_code, _, log = run_cli(*command, *options)
    assert exit_code == 0, log
    assert "train: 19 images (3 without boxes)" in log and "val: 7 images" in log
    assert not Path("run/held-out.txt").exists()

    exit_code, _, log = run_cli(*command, "--resume", "--epochs", "2")
    assert exit_code == 0 and "Resuming after epoch 1" in log, log
    assert len(batches) == 6 and not batches[0].equal(batches[3])
    checkpoint = torch.load("run/epoch_2.pth")
    assert checkpoint["ema_state_dict"]["steps"] == 6
    assert all(tensor.isfinite().all() for tensor in checkpoint["state_dict"].values())
    assert json.loads(Path("run/metrics.json").read_text())["images"] == 7
