from pathlib import Path

import pytest
import torch
from mmdet.models import FPN
from mmdet.registry import MODELS
from mmdet.testing import demo_mm_inputs
from mmengine import Config
from mmengine.registry import init_default_scope

from mmship.models import SemanticAggregationFPN


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    "options",
    [
        dict(num_outs=5),
        dict(num_outs=5, start_level=1, add_extra_convs="on_input"),
        dict(num_outs=2, start_level=1, end_level=2),
    ],
)
def test_initial_outputs_equal_fpn_at_odd_sizes(options):
    torch.manual_seed(0)
    fpn, neck = (cls([2, 3, 4, 5], 6, **options) for cls in (FPN, SemanticAggregationFPN))
    neck.init_weights()
    neck.load_state_dict(fpn.state_dict(), strict=False)
    inputs = [torch.randn(1, 2 + level, side, side) for level, side in enumerate((25, 13, 7, 4))]
    torch.testing.assert_close(neck(inputs), fpn(inputs))


def test_level_receives_finer_features_at_same_position():
    torch.manual_seed(0)
    neck = SemanticAggregationFPN([2, 3, 4], 6, num_outs=2, start_level=1)
    inputs = [torch.randn(1, 2 + level, side, side) for level, side in enumerate((16, 8, 4))]
    before = neck(inputs)[0]
    inputs[0][0, 0, 5, 10] += 1  # An FPN with start_level=1 does not read this level.
    assert (neck(inputs)[0] != before).any(dim=1)[0].nonzero().tolist() == [[2, 5]]


@pytest.mark.parametrize(
    "base", ["mmship::seaships/fcos.py", "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"]
)
def test_one_line_replaces_fpn(base):
    init_default_scope("mmdet")
    torch.manual_seed(0)
    Path("a.py").write_text(
        f"_base_ = {base!r}\nmodel = dict(neck=dict(type='SemanticAggregationFPN'))"
    )
    config = Config.fromfile("a.py").model
    with torch.device("meta"):
        neck, fpn = MODELS.build(config.neck), MODELS.build({**config.neck, "type": "FPN"})
    assert count_parameters(neck) - count_parameters(fpn) == 3 * (6 * 256 * 256 + 256)

    config.backbone.update(depth=18, base_channels=4, stem_channels=4, init_cfg=None)
    config.neck.update(in_channels=[4, 8, 16, 32], out_channels=32)
    config.bbox_head.update(in_channels=32, feat_channels=32, stacked_convs=1)
    model = MODELS.build(config)
    model.neck.init_weights()
    batch = model.data_preprocessor(demo_mm_inputs(2, (3, 128, 256), num_classes=3), True)
    widths = [feat.shape[3] for feat in model.extract_feat(batch["inputs"])]
    assert widths == [256 // stride for stride in (8, 16, 32, 64, 128)]
    model.parse_losses(model(**batch, mode="loss"))[0].backward()
    assert all(conv.weight.grad.any() for conv in model.neck.aggregation_convs)
    assert len(model.eval()(**batch, mode="predict")) == 2
