import numpy as np
import pytest
import torch
from mmcv.cnn import ConvModule

from mmship.models.layers import fused_conv_module
from mmship.models.layers.fused_conv_module import FusedConvModule


@pytest.fixture(autouse=True)
def any_thread_count(monkeypatch):
    monkeypatch.setattr(fused_conv_module, "MAX_THREAD_COUNT", 10**6)


def build_modules(act_cfg, **norm_options):
    torch.manual_seed(0)
    options = dict(padding=1, norm_cfg=dict(type="BN", **norm_options), act_cfg=act_cfg)
    fused, reference = FusedConvModule(3, 5, 3, **options), ConvModule(3, 5, 3, **options)
    for parameter in fused.norm.parameters():
        torch.nn.init.normal_(parameter)
    reference.load_state_dict(fused.state_dict())
    return fused, reference


@pytest.mark.parametrize("act_cfg", [dict(type="ReLU"), None])
@pytest.mark.parametrize(
    "norm_options", [{}, dict(momentum=None), dict(affine=False), dict(track_running_stats=False)]
)
def test_outputs_gradients_and_statistics_match_conv_module(act_cfg, norm_options):
    modules = build_modules(act_cfg, **norm_options)
    for shape in [(2, 3, 31, 40), (1, 3, 2, 3)]:  # Several summation blocks, and part of one.
        x, output_gradient = torch.randn(shape) + 3, torch.randn(shape[0], 5, *shape[2:])
        results = []
        for module in modules:
            output = module(x.requires_grad_())
            gradients = torch.autograd.grad(output, [x, *module.parameters()], output_gradient)
            results.append((output, gradients, module.state_dict()))
        torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
        is_fused = "BatchNormReLU" in results[0][0].grad_fn.name()
        assert is_fused == (set(norm_options) <= {"momentum"})


@pytest.mark.parametrize("act_cfg", [dict(type="ReLU"), None])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_input_reaches_loss_and_gradient(act_cfg, value):
    fused, _ = build_modules(act_cfg)
    x = torch.randn(2, 3, 8, 8)
    x[1, 0, 4, 4] = value
    with np.errstate(invalid="ignore"):
        loss = fused(x).sum()
        loss.backward()
    assert loss.isnan() and not fused.conv.weight.grad.isfinite().all()
