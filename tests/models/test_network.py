import copy

import pytest
import torch
import yaml
from mmdet.registry import MODELS
from mmdet.testing import demo_mm_inputs
from mmengine.registry import init_default_scope
from torch.utils.flop_counter import FlopCounterMode

from mmship.config_tools.builder import read_config
from mmship.models import Darknet19
from mmship.models.layers.darknet_layers import (
    DARKNET_NORM_CFG,
    DarknetConv,
    DarknetStem,
    apply_darknet_reorg,
)
from mmship.utils.constants import MODEL_NAMES


@pytest.fixture(autouse=True)
def mmdet_scope():
    init_default_scope("mmdet")


def measure_complexity(name, side):
    with torch.device("meta"):
        model = MODELS.build(read_config(name).model).eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.empty(1, 3, side, side, device="meta"))
    return sum(parameter.numel() for parameter in model.parameters()), counter.get_total_flops()


@pytest.mark.parametrize(
    ("name", "side", "parameters", "gflops"),
    [
        ("paper", 416, 53_448_791, 32.70),
        ("paper", 480, 53_448_791, 43.54),
        ("yolov2", 416, 50_583_639, 29.34),
    ],
)
def test_parameter_and_flop_counts_match_paper(name, side, parameters, gflops):
    assert measure_complexity(name, side) == (parameters, pytest.approx(gflops * 1e9, abs=1e7))


def test_metafile_matches_model_complexity(repository_root):
    models = yaml.safe_load((repository_root / "configs/seaships/metafile.yml").read_text())[
        "Models"
    ]
    assert {"compact", "paper"} < {model["Name"] for model in models} < set(MODEL_NAMES)
    for model in models:
        metadata = model["Metadata"]
        assert measure_complexity(repository_root / model["Config"], 480) == (
            metadata["Parameters"],
            metadata["FLOPs"],
        )


def test_reorg_matches_darknet():
    output = apply_darknet_reorg(torch.arange(16).view(1, 4, 2, 2))
    assert output.flatten().tolist() == [0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15]


@pytest.mark.parametrize("training", [False, True])
def test_stem_matches_conv_and_max_pool(training):
    torch.manual_seed(0)
    stem, reference = (
        layer_class(3, 8, 3, DARKNET_NORM_CFG).train(training)
        for layer_class in (DarknetStem, DarknetConv)
    )
    torch.nn.init.normal_(stem.norm.weight)
    reference.load_state_dict(copy.deepcopy(stem.state_dict()))
    x = torch.randn(4, 3, 256, 256)
    tolerance = 0.1 if training else 1e-6  # In training the batch statistics differ a little.
    torch.testing.assert_close(stem(x), torch.max_pool2d(reference(x), 2), atol=tolerance, rtol=0)
    torch.testing.assert_close(stem.norm.running_var, reference.norm.running_var, atol=1e-4, rtol=0)


def test_frozen_stages_do_not_change():
    backbone = Darknet19(widen_factor=1 / 16, frozen_stages=2).train()
    before = copy.deepcopy(backbone.state_dict())
    sum(x.sum() for x in backbone(torch.rand(2, 3, 64, 64))).backward()
    torch.optim.SGD(backbone.parameters(), lr=1).step()
    changed = {k.split(".")[1] for k, v in backbone.state_dict().items() if not v.equal(before[k])}
    assert changed == {"3", "4", "5"}


RESNET_CONFIG = dict(type="ResNet", depth=18, out_indices=(1, 2, 3))
RETINA_HEAD_CONFIG = dict(
    type="RetinaHead",
    num_classes=3,
    in_channels=16,
    feat_channels=16,
    anchor_generator=dict(type="AnchorGenerator", scales=[4], ratios=[1.0], strides=[16, 32]),
    loss_cls=dict(type="FocalLoss"),
)


@pytest.mark.parametrize(
    "modules",
    [
        dict(
            backbone=dict(type="Darknet19", widen_factor=1 / 16, out_indices=(4, 5)),
            neck=dict(type="FPN", in_channels=[32, 64], out_channels=16, num_outs=2),
            bbox_head=RETINA_HEAD_CONFIG,
        ),
        dict(
            backbone=RESNET_CONFIG,
            neck=dict(
                type="SemanticAggregationNeck", in_channels=(128, 256, 512), out_channels=(16, 16)
            ),
            bbox_head=RETINA_HEAD_CONFIG,
        ),
        dict(
            backbone=RESNET_CONFIG,
            neck=dict(
                type="FPN", in_channels=[128, 256, 512], out_channels=18, start_level=1, num_outs=2
            ),
            bbox_head=dict(type="YOLOv2Head", num_classes=3, in_channels=(18, 18)),
        ),
    ],
    ids=["backbone", "neck", "head"],
)
def test_each_module_works_with_mmdet_modules(modules):
    config = read_config("paper").model
    config.update(copy.deepcopy(dict.fromkeys(modules)))
    config.update(copy.deepcopy(modules))
    config.data_preprocessor.batch_augments = None
    config.test_cfg.nms_pre = 100
    if modules["bbox_head"] is RETINA_HEAD_CONFIG:
        assigner = dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4)
        config.train_cfg = dict(assigner=assigner, allowed_border=-1, pos_weight=-1)
    model = MODELS.build(config)
    batch = model.data_preprocessor(demo_mm_inputs(2, (3, 96, 128), num_classes=3), True)
    model.parse_losses(model(**batch, mode="loss"))[0].backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())
    assert len(model.eval()(**batch, mode="predict")) == 2
