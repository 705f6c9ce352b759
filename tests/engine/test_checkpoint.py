import os
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import torch

from mmship import Detector, InputError
from mmship.synthetic.scenes import render_scene

IMAGE, *_ = render_scene((192, 128), np.random.default_rng(1))


def test_best_checkpoint_contains_only_plain_data(trained_run_directory):
    assert (
        torch.serialization.get_unsafe_globals_in_checkpoint(trained_run_directory / "best.pth")
        == []
    )
    meta = torch.load(trained_run_directory / "best.pth", weights_only=True)["meta"]
    assert meta["mmship"]["format"] == 1
    assert type(meta["mmship"]["config"]["model"]) is dict
    assert not {"cfg", "config"} & meta.keys()


def test_mmdet_checkpoint_loads_without_config_file(trained_run_directory):
    without_config = Detector(trained_run_directory / "epoch_20.pth", backend="torch")(IMAGE)
    with_config = Detector(
        trained_run_directory / "epoch_20.pth", config=trained_run_directory / "config.py"
    )(IMAGE)
    assert len(without_config.boxes) and np.array_equal(without_config.boxes, with_config.boxes)


class MkdirPayload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


MKDIR_EXPRESSION = "__import__('os').mkdir('ran')"
OVERSIZED_HEAD = dict(
    type="RetinaHead", num_classes=1, in_channels=1, feat_channels=1, stacked_convs=10**9
)


@pytest.mark.parametrize(
    ("tamper", "cause"),
    [
        (lambda mmship_meta: mmship_meta.update(extra=MkdirPayload()), "would execute"),
        (
            lambda mmship_meta: mmship_meta["config"].update(
                model=dict(type="os.mkdir", path="ran")
            ),
            "not an allowed",
        ),
        (
            lambda mmship_meta: mmship_meta["config"]["model"]["test_cfg"]["nms"].update(
                type=MKDIR_EXPRESSION
            ),
            "not an allowed",
        ),
        (
            lambda mmship_meta: mmship_meta["config"]["model"].update(_scope_="this"),
            "unsupported _scope_",
        ),
        (
            lambda mmship_meta: mmship_meta.update(config=f"model = {MKDIR_EXPRESSION}"),
            "not a literal",
        ),
        (
            lambda mmship_meta: mmship_meta["config"]["model"].update(bbox_head=OVERSIZED_HEAD),
            "a larger model",
        ),
        (
            lambda mmship_meta: mmship_meta["config"]["test_pipeline"][1].update(scale=(10**5, 64)),
            "test_pipeline scale",
        ),
        (
            lambda mmship_meta: mmship_meta.update(x=reduce(lambda x, _: [x, x], range(60), [])),
            "corrupt",
        ),
        (lambda mmship_meta: mmship_meta.update(format=2), "upgrade mmship"),
        (
            lambda mmship_meta: mmship_meta["config"]["model"]["bbox_head"].update(num_classes=9),
            "does not fit",
        ),
    ],
)
def test_tampered_checkpoint_is_rejected_without_execution(trained_run_directory, tamper, cause):
    content = torch.load(trained_run_directory / "best.pth")
    tamper(content["meta"]["mmship"])
    torch.save(content, "bad.pth")
    with pytest.raises(InputError, match=f"bad.pth: .*{cause}"):
        Detector("bad.pth")(IMAGE)
    assert not Path("ran").exists()


def test_oversized_file_is_rejected():
    torch.save({"x": torch.zeros(1).expand(10**6, 10**6)}, "expanded.pth")
    for name in ("big.pth", "big.onnx"):
        with Path(name).open("wb") as file:
            file.truncate(9 << 30)
    for name in ("expanded.pth", "big.pth", "big.onnx"):
        with pytest.raises(InputError, match=f"{name}: larger than the limit"):
            Detector(name)


def test_checkpoint_format_1_loads(repository_root):
    stored = np.load(repository_root / "tests/stored/format-1.npz")
    detector = Detector(
        repository_root / "tests/stored/format-1.pth", device="cpu", backend="torch"
    )
    detections = detector(stored["picture"])
    assert detector.classes == ("cargo", "ferry", "sailboat")
    np.testing.assert_allclose(detections.boxes[:3], stored["boxes"], atol=0.05)
    np.testing.assert_allclose(detections.scores[:3], stored["scores"], atol=1e-3)


def test_export_format_2_loads(repository_root):
    """The fixture is a random RetinaNet with MMDetection's Resize, and MMDetection's output."""
    stored = np.load(repository_root / "tests/stored/format-2.npz")
    detections = Detector(repository_root / "tests/stored/format-2.onnx")(stored["picture"])
    assert np.abs(stored["boxes"][:, None] - detections.boxes).max(axis=2).min(axis=1).max() < 1


def test_export_format_1_loads(repository_root):
    stored = np.load(repository_root / "tests/stored/format-1.npz")
    detector = Detector(repository_root / "tests/stored/format-1.onnx")
    assert detector.classes == ("cargo", "ferry", "sailboat")
    distances = np.abs(stored["boxes"][:, None] - detector(stored["picture"]).boxes).max(axis=2)
    assert distances.min(axis=1).max() < 1
