import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.registry import init_default_scope
from mmengine.runner import Runner

import mmship
from mmship import InputError
from mmship.config_tools.builder import read_config
from mmship.engine.pretrained import set_initial_weights
from mmship.models import Darknet19
from mmship.models.utils.darknet_init import load_darknet_weights

BACKBONE_VALUE_COUNT = 19_831_776
CLASSIFIER_VALUE_COUNT = BACKBONE_VALUE_COUNT + 1_025_000
YOLOV2_VOC_VALUE_COUNT = 50_676_061


def write_weights(count, header=struct.pack("<3iq", 0, 2, 0, 7)):  # noqa: B008
    values = np.random.default_rng(0).random(count, np.float32)
    Path("a.weights").write_bytes(header + values.tobytes())
    return torch.from_numpy(values)


def build_detector(name, reorg="darknet", class_count=20):
    init_default_scope("mmdet")
    config = read_config(name).model
    config.neck.reorg, config.bbox_head.num_classes = reorg, class_count
    return MODELS.build(config)


@pytest.mark.parametrize(
    "header", [struct.pack("<4i", 0, 1, 0, 7), struct.pack("<3iq", 0, 2, 5, 7)]
)
def test_values_load_in_darknet_order(header):
    values = write_weights(BACKBONE_VALUE_COUNT, header)
    backbone = Darknet19(init_cfg=dict(type="Darknet", checkpoint="a.weights"))
    backbone.init_weights()
    first, last = backbone.stages[0][0], backbone.stages[-1][-1]
    loaded = [first.bn.bias, first.bn.weight, first.bn.running_mean, first.bn.running_var]
    assert torch.cat([*loaded, first.conv.weight.flatten()]).equal(values[: 4 * 32 + 32 * 27])
    assert last.conv.weight.flatten().equal(values[-1024 * 512 * 9 :])


def test_yolov2_file_loads_matching_layers():
    values = write_weights(YOLOV2_VOC_VALUE_COUNT)
    model = build_detector("yolov2")
    assert load_darknet_weights(model, "a.weights")[-6:] == [22, 23, 24, 26, 29, 30]
    assert model.bbox_head.outputs[0].weight.flatten().equal(values[-125 * 1024 :])
    assert load_darknet_weights(build_detector("paper"), "a.weights")[-1] == 29
    assert load_darknet_weights(build_detector("paper", "pixel_unshuffle"), "a.weights")[-1] == 26
    assert load_darknet_weights(Darknet19(), "a.weights")[-1] == 22
    write_weights(CLASSIFIER_VALUE_COUNT)
    assert load_darknet_weights(model, "a.weights")[-1] == 22


@pytest.mark.parametrize(
    ("name", "count", "cause"),
    [
        ("paper", BACKBONE_VALUE_COUNT - 1, "truncated"),
        ("paper", BACKBONE_VALUE_COUNT + 5_000_001, "do not match"),
        ("paper-quarter", BACKBONE_VALUE_COUNT, "widen_factor"),
    ],
)
def test_wrong_length_leaves_model_unchanged(name, count, cause):
    write_weights(count)
    model = build_detector(name)
    with pytest.raises(InputError, match=f"a.weights: .*{cause}"):
        load_darknet_weights(model, "a.weights")
    assert not model.backbone.stages[0][0].bn.bias.any()


@pytest.mark.parametrize("content", [b"", b"<html>Not found, sorry</html>"])
def test_other_file_format_is_rejected(content):
    Path("a.weights").write_bytes(content)
    with pytest.raises(InputError, match="not a Darknet weights file"):
        load_darknet_weights(Darknet19(widen_factor=0.1), "a.weights")


def test_mmdet_runner_loads_darknet_initial_weights(dataset_directory, tiny_config_path):
    config = Config.fromfile(
        mmship.write_config(dataset_directory, model=tiny_config_path, size=(64, 64))
    )
    init_default_scope("mmdet")
    tensors = MODELS.build(config.model).backbone.state_dict().values()
    values = write_weights(sum(tensor.numel() for tensor in tensors if tensor.ndim))
    set_initial_weights(config, Path("a.weights"))
    config.work_dir = "run"
    runner = Runner.from_cfg(config)
    runner.load_or_resume()
    runner.call_hook("before_train")
    bias = runner.model.backbone.stages[0][0].bn.bias
    assert torch.equal(bias, values[: len(bias)])


def test_random_bytes_leave_model_unchanged():
    rng, model = np.random.default_rng(0), Darknet19()
    before = next(model.parameters()).clone()
    for _ in range(200):
        header = struct.pack("<3i", *rng.integers(-1, 4, 3))
        Path("a.weights").write_bytes(header[: rng.integers(20)] + rng.bytes(rng.integers(200)))
        with pytest.raises(InputError, match=r"^a\.weights: "):
            load_darknet_weights(model, "a.weights")
    assert torch.equal(next(model.parameters()), before)


def test_backbone_alone_rejects_unknown_length():
    write_weights(BACKBONE_VALUE_COUNT + 5_000_001)
    with pytest.raises(InputError, match="another architecture"):
        load_darknet_weights(Darknet19(out_indices=(3,)), "a.weights")
