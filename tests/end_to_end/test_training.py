import json
import math
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from mmengine import Config

import mmship
from mmship.models import Darknet19
from mmship.utils.errors import DivergedError


def read_history(run_directory):
    return json.loads(Path(run_directory, "history.json").read_text())


def test_training_reduces_loss_and_writes_outputs(trained_run_directory):
    rows = read_history(trained_run_directory)
    assert rows[-1]["loss"] < 0.7 * rows[0]["loss"]
    metrics = json.loads((trained_run_directory / "metrics.json").read_text())
    best = max(row["ap50"] + row["ap"] for row in rows)
    assert metrics["ap50"] + metrics["ap"] == pytest.approx(best, abs=0.01)
    assert metrics["ap50"] > 0
    assert {path.name for path in trained_run_directory.glob("*.p*")} == {
        *("best.pth", "epoch_19.pth", "epoch_20.pth"),
        *("config.py", "curves.png", "precision-recall.png"),
    }


def test_multi_scale_training_changes_size_every_ten_steps(
    dataset_directory, tiny_config_path, monkeypatch
):
    sizes, forward = [], Darknet19.forward
    monkeypatch.setattr(
        Darknet19, "forward", lambda s, x: sizes.append(x.shape[2:]) or forward(s, x)
    )
    mmship.train(dataset_directory, model=tiny_config_path, epochs=1, batch_size=1)
    assert sizes[:16] == [(608, 608)] * 10 + [sizes[10]] * 6
    assert sizes[10][0] == sizes[10][1] in range(320, 608, 32)
    assert set(sizes[16:]) == {(480, 480)}


def test_killed_run_resumes_with_same_schedule(
    dataset_directory, tiny_config_path, trained_run_directory, run_cli
):
    arguments = [
        "train",
        dataset_directory,
        "--model",
        tiny_config_path,
        "--epochs",
        "20",
        "--size",
        "96x64",
    ]
    with subprocess.Popen([sys.executable, "-m", "mmship", *arguments]) as process:
        while not Path("work_dirs/train-1/epoch_3.pth").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    exit_code, _, error = run_cli("train", dataset_directory, "--resume", "--size", "64x64")
    assert (exit_code, "started with size (96, 64)" in error) == (2, True)

    exit_code, _, progress = run_cli(*arguments, "--resume")
    assert exit_code == 0 and "Resuming after epoch" in progress and "Epoch 1/" not in progress
    assert [row["epoch"] for row in read_history("work_dirs/train-1")] == list(range(1, 21))
    resumed, uninterrupted = (
        torch.load(Path(run, "epoch_19.pth"))
        for run in ("work_dirs/train-1", trained_run_directory)
    )
    assert resumed["optimizer"]["state"][0]["step"] == 19 * 4
    learning_rates = [run["optimizer"]["param_groups"][0]["lr"] for run in (resumed, uninterrupted)]
    assert learning_rates[0] == pytest.approx(learning_rates[1])


def test_resume_extends_finished_run(dataset_directory, tiny_config_path):
    mmship.train(dataset_directory, "run", model=tiny_config_path, epochs=1, size=(64, 64))
    mmship.train(dataset_directory, "run", epochs=3, lr=1e-4, resume=True)
    assert [row["epoch"] for row in read_history("run")] == [1, 2, 3]
    # One epoch of warm-up, then half of the cosine decay.
    lr = torch.load("run/epoch_2.pth")["optimizer"]["param_groups"][0]["lr"]
    assert lr == pytest.approx(0.5e-4, rel=0.5)
    assert [s.end for s in Config.fromfile("run/config.py").param_scheduler] == [1, 3]


def test_training_starts_from_weights(dataset_directory, tiny_config_path, trained_run_directory):
    run = mmship.train(
        dataset_directory,
        model=tiny_config_path,
        weights=trained_run_directory / "best.pth",
        epochs=1,
        size=(96, 64),
    )
    assert read_history(run)[0]["loss"] < 0.8 * read_history(trained_run_directory)[0]["loss"]


def test_fine_tuning_keeps_initial_weights_if_they_score_higher(
    dataset_directory, tiny_config_path, trained_run_directory, caplog
):
    weights = trained_run_directory / "best.pth"
    initial_metrics = json.loads((trained_run_directory / "metrics.json").read_text())
    # The run validates at 480x480, and the initial weights at their own 96x64.
    options = dict(model=tiny_config_path, weights=weights, epochs=1, batch_size=8, lr=0.5)
    mmship.train(dataset_directory, "run", **options)
    assert read_history("run")[0]["ap50"] < initial_metrics["ap50"]
    assert json.loads(Path("run/metrics.json").read_text()) == initial_metrics
    torch.testing.assert_close(*(torch.load(p)["state_dict"] for p in ("run/best.pth", weights)))
    assert "No epoch beat the initial weights" in caplog.text


def test_missing_backbone_preserves_existing_output(
    run_cli, dataset_directory, tiny_config_path, trained_run_directory
):
    init_cfg = "dict(type='Pretrained', checkpoint='gone.pth')"
    Path("a.py").write_text(
        f"_base_ = '{tiny_config_path}'\nmodel = dict(backbone=dict(init_cfg={init_cfg}))"
    )
    shutil.copytree(trained_run_directory, "run")
    exit_code, _, error = run_cli(
        "train", dataset_directory, "--model", "a.py", "--out", "run", "--overwrite"
    )
    assert exit_code == 2 and "gone.pth: cannot load" in error and "--backbone FILE" in error
    assert Path("run/best.pth").exists()


def inject_nan(monkeypatch, steps):
    """Feed NaN to the network in these training steps."""
    forward, step = Darknet19.forward, iter(range(10**6))

    def forward_with_nan(self, x):
        return forward(self, x * math.nan if self.training and next(step) in steps else x)

    monkeypatch.setattr(Darknet19, "forward", forward_with_nan)


def test_single_nan_batch_leaves_weights_finite(dataset_directory, tiny_config_path, monkeypatch):
    inject_nan(monkeypatch, [5])
    run = mmship.train(dataset_directory, model=tiny_config_path, epochs=3, size=(64, 64))
    assert all(x.isfinite().all() for x in torch.load(run / "epoch_3.pth")["state_dict"].values())


def test_persistent_nan_loss_stops_training(dataset_directory, tiny_config_path, monkeypatch):
    inject_nan(monkeypatch, range(8, 10**6))
    with pytest.raises(DivergedError, match="epoch 3: the loss has not been finite for 4 steps"):
        mmship.train(dataset_directory, "run", model=tiny_config_path, epochs=6, size=(64, 64))
    with pytest.raises(DivergedError, match="epoch 3"):
        mmship.train(dataset_directory, "run", resume=True)
    assert sorted(path.name for path in Path("run").glob("epoch_*")) == [
        "epoch_1.pth",
        "epoch_2.pth",
    ]
    for path in ("run/best.pth", Path("run/last_checkpoint").read_text()):
        assert mmship.Detector(path, backend="torch").classes == ("cargo", "ferry", "sailboat")


def test_nan_loss_stops_long_epoch_after_20_steps(dataset_directory, tiny_config_path, monkeypatch):
    inject_nan(monkeypatch, range(10**6))
    options = dict(model=tiny_config_path, size=(64, 64), batch_size=1)
    with pytest.raises(DivergedError, match="not been finite for 20 steps"):
        mmship.train([dataset_directory] * 2, **options)


def test_divergence_in_last_step_is_an_error(dataset_directory, tiny_config_path):
    Path("a.py").write_text(
        f"_base_ = '{tiny_config_path}'\noptim_wrapper = dict(optimizer=dict(lr=1e30))"
    )
    with pytest.raises(DivergedError, match="features are not finite"):
        mmship.train(dataset_directory, "run", model="a.py", epochs=1, size=(64, 64), batch_size=16)
    assert not Path("run/best.pth").exists()
