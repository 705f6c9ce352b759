from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.registry import init_default_scope

from mmship.config_tools.traversal import iter_nested_dicts, remove_pretrained_init, replace_setting
from mmship.deploy.exportable_model import ExportableDetector
from mmship.deploy.model_loader import load_model
from mmship.deploy.torch_backend import TorchBackend
from mmship.engine.checkpoint import write_checkpoint
from mmship.inference.predictor import Predictor
from mmship.synthetic.scenes import render_scene
from mmship.utils.errors import NotDeployableError

RETINANET = "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py"


def build_untrained_model(base, **changes):
    """Build `base` with two classes, a small input and well-separated scores."""
    Path("a.py").write_text(f"_base_ = {base!r}")
    config = Config.fromfile("a.py")
    config.merge_from_dict(changes)
    remove_pretrained_init(config.model)
    replace_setting(config.model, "num_classes", 2)
    for step in iter_nested_dicts(config.test_dataloader):
        for key in step.keys() & {"scale", "size"}:
            step[key] = (133, 80) if step[key] == (1333, 800) else (128, 128)
    init_default_scope("mmdet")
    torch.manual_seed(0)
    model = MODELS.build(config.model)
    for name, layer in model.named_modules():
        if "rtm_reg." in name:
            layer.bias.data += 3  # Otherwise its boxes have negative sizes.
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
    model(torch.randn(4, 3, 128, 128), mode="tensor")
    write_checkpoint(Path("a.pth"), model, config.to_dict(), ["cargo", "ferry"], {})
    return load_model(Path("a.pth"))


@pytest.mark.parametrize(
    "base",
    [
        RETINANET,
        "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
        "mmship::seaships/fcos-quarter.py",
        "mmship::seaships/ssd-quarter.py",
    ],
)
@torch.inference_mode()
def test_exportable_mmdet_head_matches_test_step(base):
    # An integer mean: padding with a rounded mean is enough to move a random network's boxes.
    loaded = build_untrained_model(base, **{"model.data_preprocessor.mean": [140, 116, 90]})
    exportable = ExportableDetector(loaded)

    def run_network(images):
        return [output.numpy() for output in exportable(torch.from_numpy(images))]

    for size in ((401, 170), (150, 233)):
        image = render_scene(size, np.random.default_rng(0))[0]
        expected = TorchBackend(loaded, "cpu")(image)
        (actual,) = Predictor(run_network, exportable.metadata).detect_batch([image])
        # RTMDet also reports boxes in the padding.
        expected = expected[(expected.boxes[:, 2:] <= size).all(axis=1)][:5]
        distances = np.abs(expected.boxes[:, None] - actual.boxes).max(axis=2)
        actual = actual[(distances + (expected.labels[:, None] != actual.labels)).argmin(axis=1)]
        np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.1)
        np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-4)
        assert len(actual.labels) == 5 and (actual.labels == expected.labels).all()


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("model.test_cfg.nms.type", "soft_nms", "custom decoding"),
        ("model.data_preprocessor.pad_size_divisor", 1, "test pipeline"),
    ],
)
def test_unsupported_decoding_or_padding_is_rejected(setting, value, cause):
    with pytest.raises(NotDeployableError, match=cause):
        ExportableDetector(build_untrained_model(RETINANET, **{setting: value}))
