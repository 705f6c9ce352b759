import json
import shutil
from pathlib import Path

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.registry import DefaultScope
from safetensors.torch import save_file

import mmship
from mmship.config_tools.builder import read_config
from mmship.io.image import read_image
from mmship.models.utils.hub_init import load_pretrained
from mmship.synthetic.scenes import render_dataset
from mmship.utils.constants import MODEL_NAMES

BASELINES = [name for name in MODEL_NAMES if not name.startswith(("compact", "paper", "yolo"))]


@pytest.fixture(scope="module")
def small_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("few")
    render_dataset(directory, {"train": 2, "val": 1}, (96, 64), seed=0)
    return directory


@pytest.mark.parametrize("name", BASELINES)
def test_each_baseline_trains_and_detects(name, small_dataset, caplog):
    caplog.set_level("INFO", "mmship")
    config_path = Path("small.py")  # Fewer proposals, as these tests run on a CPU.
    config_path.write_text(f"_base_ = 'mmship::seaships/{name}.py'\n")
    if "rcnn" in name:
        proposal_limits = (
            "rpn_proposal=dict(max_per_img=16)), test_cfg=dict(rpn=dict(max_per_img=16)"
        )
        config_path.write_text(
            config_path.read_text() + f"model = dict(train_cfg=dict({proposal_limits}))"
        )
    run = mmship.train(
        small_dataset, "run", model=config_path, backbone="none", epochs=1, device="cpu"
    )
    assert "Starting from random weights" in caplog.text
    assert json.loads((run / "history.json").read_text())[0]["loss"] > 0
    detector = mmship.Detector(run / "best.pth", min_score=0, device="cpu")
    assert len(detector(read_image(small_dataset / "val/val-001.jpg")).boxes)
    shutil.rmtree(run)


def test_backbone_loads_from_timm_or_checkpoint():
    def build_backbone(name):
        with DefaultScope.overwrite_default_scope("mmdet"):
            return MODELS.build({**read_config(name).model.backbone, "init_cfg": None})

    vgg = build_backbone("ssd")
    tensors = {k: v.clone() for k, v in vgg.state_dict().items() if int(k.split(".")[1]) < 30}
    for name, shape in (("fc1", (4096, 512, 7, 7)), ("fc2", (4096, 4096, 1, 1))):
        tensors[f"pre_logits.{name}.weight"] = torch.ones(shape, dtype=torch.int8)
        tensors[f"pre_logits.{name}.bias"] = torch.arange(4096.0)
    save_file(tensors, "vgg.safetensors")
    load_pretrained(vgg, "vgg.safetensors")
    assert vgg.features[31].weight.min() == 1 and vgg.features[33].bias[2] == 8

    old, new = build_backbone("rtmdet"), build_backbone("rtmdet")
    torch.save({"state_dict": {f"backbone.{k}": v for k, v in old.state_dict().items()}}, "b.pth")
    load_pretrained(new, "b.pth")
    assert torch.equal(new.stem[0].conv.weight, old.stem[0].conv.weight)


def test_compare_reports_resumes_and_continues_after_failure(
    run_cli, dataset_copy, trained_run_directory, tiny_config_path, open_browser_page
):
    for path in dataset_copy.rglob("*.xml"):
        path.write_text(path.read_text().replace("sailboat", "&lt;b&gt;sail"))
    Path("broken.py").write_text("model = (")
    Path("team").mkdir()
    content = torch.load(trained_run_directory / "best.pth")
    del content["meta"]  # As in a file that holds only tensors.
    content["optimizer"] = torch.zeros(10**6)  # It must not count in the model's size.
    torch.save(content, "team/ours.pth")
    shutil.copy(trained_run_directory / "config.py", "team")
    command = ["compare", dataset_copy, "--epochs", 1, "--size", "96x64", "--device", "cpu"]
    command += ["--models", f"broken.py,{tiny_config_path},team/ours.pth", "--out", "out"]

    code, output, error = run_cli(*command)
    results = json.loads(Path("out/results.json").read_text())
    assert code == 1 and "broken failed: broken.py: not a usable config" in error
    assert [result["status"] for result in results.values()] == ["failed", "ok", "ok"]
    assert [results[name]["start"] for name in ("tiny", "ours")] == [
        "random weights",
        "trained elsewhere",
    ]
    actual, expected = (
        results["ours"],
        json.loads((trained_run_directory / "metrics.json").read_text()),
    )
    for name in ("cargo", "ferry"):
        assert actual["classes"][name]["ap50"] == pytest.approx(
            expected["classes"][name]["ap50"], abs=1
        )
    assert actual["ap50_interval"][0] <= actual["ap50"] <= actual["ap50_interval"][1]
    assert actual["parameters"] == results["tiny"]["parameters"] > 0 < actual["flops"]
    assert 1 < actual["file_bytes"] / (4 * actual["parameters"]) < 1.1
    assert Path("out/results.md").read_text() in output and f"| {actual['ap50']:.1f} (" in output

    with open_browser_page(Path("out/report.html")) as page:
        row = page.locator("#results tr").last.inner_text()
        assert row.startswith("ours") and f"{actual['ap50']:.1f}" in row
        assert page.get_by_role("rowheader", name="<b>sail").count() == 3
        assert (
            page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth > 0)")
            == [True] * 2
        )
        assert page.locator("figure rect").count() > 0

    mtime = Path("out/models/tiny/best.pth").stat().st_mtime_ns
    code, _, error = run_cli(*command)
    assert "Training" not in error and Path("out/models/tiny/best.pth").stat().st_mtime_ns == mtime
    Path("out/models/tiny/metrics.json").unlink()  # As after a kill.
    assert "Resuming after epoch 1" in run_cli(*command)[2]
    code, _, error = run_cli(*command, "--epochs", 2)
    assert code == 2 and "was started with epochs 1" in error


def test_class_mismatch_is_reported_before_training(run_cli, dataset_directory, tiny_config_path):
    models = f"{tiny_config_path},bundled"
    code, _, error = run_cli("compare", dataset_directory, "--models", models, "--out", "out")
    assert code == 2 and "ships.pth: none of its classes (ship)" in error
    assert not Path("out").exists()
