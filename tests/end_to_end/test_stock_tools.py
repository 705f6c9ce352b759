"""MMDetection's scripts, unmodified, each in a subprocess."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from mmdet.apis import DetInferencer

import mmship
from mmship.compat.mmdet_tools import get_mmdet_tool_path
from mmship.io.image import read_image


@pytest.fixture
def config(dataset_directory, tiny_config_path):
    return mmship.write_config(
        dataset_directory, "a.py", model=tiny_config_path, epochs=1, size=(96, 64)
    )


def test_train_with_amp_then_resume_with_spawned_workers(run_python, repository_root, config):
    run_python(get_mmdet_tool_path("train.py"), config, "--amp", "--work-dir", "run")
    spawn = ["env_cfg.mp_cfg.mp_start_method=spawn", "train_dataloader.num_workers=1"]
    options = ["--work-dir", "run", "--resume", "--cfg-options", "train_cfg.max_epochs=2", *spawn]
    assert "resumed epoch: 1" in run_python(
        repository_root / "tools/train.py", config, "--amp", *options
    )
    assert Path("run/epoch_2.pth").exists() and Path("run/best.pth").exists()


def test_mmdet_test_tool_matches_training_metrics(run_python, trained_run_directory):
    log = run_python(
        get_mmdet_tool_path("test.py"),
        trained_run_directory / "config.py",
        trained_run_directory / "best.pth",
    )
    expected_ap = json.loads((trained_run_directory / "metrics.json").read_text())["ap50"]
    assert float(re.search(r"ship/ap50: ([\d.]+)", log)[1]) == pytest.approx(expected_ap, abs=0.01)


def test_get_flops(run_python, dataset_directory):
    config = mmship.write_config(dataset_directory, model="paper-quarter", size=(416, 416))
    log = run_python(
        get_mmdet_tool_path("analysis_tools/get_flops.py"), config, "--num-images", "1"
    )
    assert re.search(r"Flops: 1\.0\d+G\nParams: 3\.3\d+M", log)


def test_browse_dataset(run_python, config):
    run_python(
        get_mmdet_tool_path("analysis_tools/browse_dataset.py"),
        config,
        "--not-show",
        "--output-dir",
        "seen",
    )
    assert len(list(Path("seen").iterdir())) == 16


def test_benchmark(run_python, repository_root, trained_run_directory):
    arguments = [trained_run_directory / "config.py", "--max-iter", "3", "--num-warmup", "1"]
    dataloader_log = run_python(
        get_mmdet_tool_path("analysis_tools/benchmark.py"), *arguments, "--dataset-type", "train"
    )
    inference = [
        "--task",
        "inference",
        "--checkpoint",
        trained_run_directory / "best.pth",
        "--fuse-conv-bn",
    ]
    for log in (
        dataloader_log,
        run_python(repository_root / "tools/benchmark.py", *arguments, *inference),
    ):
        assert float(re.search(r"Overall fps: ([\d.]+)", log)[1]) > 0


def test_det_inferencer_matches_detector(dataset_directory, trained_run_directory):
    image_path = dataset_directory / "val/val-001.jpg"
    inferencer = DetInferencer(
        str(trained_run_directory / "config.py"), str(trained_run_directory / "best.pth"), "cpu"
    )
    (expected,) = inferencer(str(image_path), out_dir="drawn")["predictions"]
    actual = mmship.Detector(trained_run_directory / "best.pth", device="cpu", backend="torch")(
        read_image(image_path)
    )
    np.testing.assert_allclose(expected["bboxes"], actual.boxes, atol=1e-3)
    assert len(actual.boxes) and Path("drawn/vis/val-001.jpg").exists()


def test_user_faster_rcnn_config_with_torch_2_1_checkpoint(
    run_python, repository_root, dataset_directory
):
    model, checkpoint = (
        repository_root / f"tests/stored/torch-2.1-faster-rcnn.{extension}"
        for extension in ("py", "pth")
    )
    config = mmship.write_config(dataset_directory, model=model)
    assert "ship/ap50" in run_python(repository_root / "tools/test.py", config, checkpoint)
    run = mmship.train(dataset_directory, model=model, weights=checkpoint, epochs=1, size=(128, 96))
    assert mmship.Detector(run / "best.pth").classes == ("cargo", "ferry", "sailboat")

    # The same checkpoint's output under torch 2.1 with mmcv's compiled ops.
    stored = np.load(checkpoint.with_suffix(".npz"))
    detections = mmship.Detector(checkpoint, device="cpu")(stored["picture"])
    np.testing.assert_allclose(detections.boxes[:5], stored["boxes"], atol=0.05)
