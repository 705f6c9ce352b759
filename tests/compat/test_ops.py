import pytest
import torch
import torchvision
from mmcv.ops import RoIAlign, nms, sigmoid_focal_loss, soft_nms
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss


@pytest.mark.parametrize(("offset", "kept"), [(0, [1, 0]), (1, [1])])
def test_nms_applies_offset(offset, kept):
    # Their IoU is 1/3, and 1/2 if the last pixel counts.
    boxes = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2]])
    assert nms(boxes, torch.tensor([0.5, 0.9]), 0.4, offset)[1].tolist() == kept


def test_roi_align_values_and_gradients():
    torch.manual_seed(0)
    features = torch.rand(2, 3, 9, 11, dtype=torch.float64, requires_grad=True)
    rois = torch.tensor([[0, 1, 2, 15, 12], [1, 0.5, 0, 7, 16]], dtype=torch.float64)
    layer = RoIAlign((2, 3), spatial_scale=0.5, sampling_ratio=2)
    expected = torchvision.ops.roi_align(features, rois, (2, 3), 0.5, 2, aligned=True)
    torch.testing.assert_close(layer(features, rois), expected)
    assert torch.autograd.gradcheck(lambda x: layer(x, rois), features)


def test_focal_loss_matches_mmdetection():
    torch.manual_seed(0)
    logits, target = torch.randn(20, 3, requires_grad=True), torch.arange(20) % 4
    actual = sigmoid_focal_loss(logits, target, 2.0, 0.25, None, "none")
    one_hot = torch.nn.functional.one_hot(target)[:, :3]
    expected = py_sigmoid_focal_loss(logits, one_hot, reduction="none")
    upstream = torch.rand(20, 3)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, logits, upstream) for x in (actual, expected))
    )


def test_missing_op_raises_when_called():
    with pytest.raises(NotImplementedError, match="softnms needs mmcv's compiled ops"):
        soft_nms(torch.rand(2, 4), torch.rand(2))
    with pytest.raises(NotImplementedError, match="max pooling"):
        RoIAlign(2, pool_mode="max")(torch.rand(1, 1, 4, 4), torch.zeros(1, 5))


def test_compiled_extension_has_priority(run_python, tmp_path):
    (tmp_path / "mmcv").mkdir()
    (tmp_path / "mmcv" / "__init__.py").touch()
    (tmp_path / "mmcv" / "_ext.py").write_text("BUILD = 'compiled'")
    assert "compiled" in run_python("-c", "import mmcv._ext as ext; print(ext.BUILD)")
