import copy

import pytest
import torch
from mmengine.structures import InstanceData
from safetensors.torch import save_file

from mmship import InputError
from mmship.models import AlignedAssigner, CompactHead, MobileNetV4
from mmship.models.layers.depthwise_conv import DepthwiseConv
from mmship.models.necks.compact_neck import AggregationBlock
from mmship.models.utils.bbox_overlaps import compute_bbox_overlaps
from mmship.models.utils.hub_init import load_pretrained

FEATMAP_SIDES = (8, 4, 2)  # For a 64x64 input.


def make_instances(*boxes, label=0):
    boxes = torch.tensor(boxes, dtype=torch.float32).view(-1, 4)
    return InstanceData(bboxes=boxes, labels=torch.full((len(boxes),), label))


def make_outputs(batch_size=1):
    tensors = [
        torch.full((batch_size, n, s, s), v)
        for n, v in ((4, 0.5), (2, -4.0))
        for s in FEATMAP_SIDES
    ]
    return [tensor.requires_grad_() for tensor in tensors]


@pytest.mark.parametrize(("kernel_size", "stride"), [(3, 2), (5, 1), (5, 2), (7, 1)])
def test_depthwise_gradients_match_torch(kernel_size, stride):
    torch.manual_seed(0)
    fast = DepthwiseConv(6, 6, kernel_size, stride, kernel_size // 2, groups=6, bias=False)
    results = []
    for layer in (fast, copy.deepcopy(fast).eval()):
        x = torch.arange(2 * 6 * 9 * 4.0).view(2, 6, 9, 4).sin().requires_grad_()
        layer(x).square().sum().backward()
        results.append((x.grad, layer.weight.grad))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_aggregation_equals_reorg_concat_and_convolution():
    level = AggregationBlock(3, 4, 5, 6, ()).eval()
    finer, feat, coarser = (
        torch.randn(1, n, s, s) for n, s in zip((3, 4, 5), FEATMAP_SIDES, strict=True)
    )
    upsampled = coarser.repeat_interleave(2, 2).repeat_interleave(2, 3)
    concatenated = torch.cat([torch.pixel_unshuffle(finer, 2), feat, upsampled], 1)
    weight = torch.cat([module.conv.weight.flatten(1) for module in list(level.children())[:3]], 1)
    expected = torch.conv2d(concatenated, weight[..., None, None]).relu()
    torch.testing.assert_close(level(finer, feat, coarser), expected, atol=1e-4, rtol=1e-4)


def test_assigner_gives_every_box_a_nearby_prior():
    torch.manual_seed(0)
    sides = 2 ** (6 * torch.rand(200, 2))
    low = torch.rand(200, 2) * (64 - sides)
    boxes, image_indices = torch.cat([low, low + sides], 1), torch.arange(200)
    pred_bboxes, logits = (x.flatten(0, 1) for x in CompactHead(2).decode(make_outputs(200)))
    levels = [(64 // side, side, side) for side in FEATMAP_SIDES]
    assignment = AlignedAssigner().assign(
        pred_bboxes, logits, levels, boxes, image_indices * 0, image_indices
    )
    is_assigned = assignment.target_scores > 0
    assert (
        is_assigned.any(1).all()
        and is_assigned.sum(1).max() == 8
        and assignment.target_scores.max() <= 1
    )
    assert (assignment.prior_indices // (64 + 16 + 4) == image_indices[:, None]).all()
    centers = (pred_bboxes[:, :2] + pred_bboxes[:, 2:])[assignment.prior_indices] / 2
    distances = (centers - (low + sides / 2)[:, None]).abs() - sides.clamp(min=16)[:, None] / 2
    assert distances[is_assigned].max() <= 1e-4


def test_minimizing_loss_recovers_ground_truth():
    head, outputs = CompactHead(2), make_outputs()
    gt_instances = make_instances([14, 15, 18, 18], [20, 30, 62, 60], label=1)
    optimizer = torch.optim.Adam(outputs, 0.1)
    for step in range(150):
        optimizer.param_groups[0]["lr"] = 0.15 * (1 - step / 150)
        optimizer.zero_grad()
        sum(head.loss_by_feat(outputs, [gt_instances], [{}]).values()).backward()
        optimizer.step()
    (detections,) = head.predict_by_feat(outputs, [{"img_shape": (64, 64)}])
    detections = detections[detections.scores > 0.5]
    assert detections.labels.tolist() == [1, 1]
    assert (
        compute_bbox_overlaps(gt_instances.bboxes[:, None], detections.bboxes).amax(1) > 0.9
    ).all()


def test_ignored_box_is_excluded_from_class_loss():
    gradients = []
    for ignored in ([make_instances([0, 0, 20, 20])], None):
        outputs = make_outputs()
        losses = CompactHead(2).loss_by_feat(outputs, [make_instances()], [{}], ignored)
        sum(losses.values()).backward()
        assert all(x.grad is not None for x in outputs)  # DDP hangs on unused parameters.
        gradients.append(outputs[3].grad[0, 0, 1, 1].item())
    assert gradients[0] == 0 < gradients[1]


def test_large_ignored_region_is_excluded_except_for_its_ground_truth():
    outputs = make_outputs(2)
    gt_instances = [make_instances([8, 8, 24, 24]), make_instances()]
    ignored = [make_instances([0, 0, 32, 64]), None]
    CompactHead(2).loss_by_feat(outputs, gt_instances, [{}] * 2, ignored)["loss_class"].backward()
    for cls_logits in outputs[3:]:
        left, right = cls_logits.grad.chunk(2, dim=3)
        assert not left[0, 1].any() and (right > 0).all() and (left[1] > 0).all()
    assert (outputs[3].grad[0, 0, 1:3, 1:3] < 0).any()


@pytest.mark.parametrize(("target_slack", "expected"), [(None, 120 / 168), (0, 8 / 24)])
def test_target_slack_sets_padding_of_target_iou(target_slack, expected):
    gt_bboxes, zero = torch.tensor([[10.0, 10, 14, 14]]), torch.tensor([0])
    pred_bboxes = torch.tensor([[12.0, 10, 16, 14]]).repeat(16, 1)
    assignment = AlignedAssigner(target_slack=target_slack).assign(
        pred_bboxes, torch.zeros(16, 1), [(8, 4, 4)], gt_bboxes, zero, zero
    )
    assert assignment.target_scores.max() == pytest.approx(expected)


def test_frozen_stages_keep_their_weights_and_statistics():
    backbone = MobileNetV4(depths=(1, 1), frozen_stages=1).train()
    before = {name: tensor.clone() for name, tensor in backbone.state_dict().items()}
    sum(x.square().mean() for x in backbone(torch.randn(2, 3, 64, 64))).backward()
    torch.optim.AdamW(backbone.parameters()).step()
    unchanged = {
        name for name, tensor in backbone.state_dict().items() if tensor.equal(before[name])
    }
    assert unchanged == {name for name in before if name.startswith(("stem.", "blocks.0."))}
    with pytest.raises(ValueError, match="frozen_stages"):
        MobileNetV4(frozen_stages=-2)


def test_load_pretrained_maps_timm_keys():
    source, backbone = MobileNetV4(), MobileNetV4(depths=(2, 1))
    state_dict = {source.get_hub_name(name): tensor for name, tensor in source.state_dict().items()}
    assert {"conv_stem.weight", "blocks.1.0.bn1.bias", "blocks.3.5.pw_exp.bn.bias"} <= set(
        state_dict
    )
    save_file(state_dict, "a.safetensors")
    load_pretrained(backbone, "a.safetensors")
    assert backbone.blocks[3][0].dw_mid.conv.weight.equal(source.blocks[3][0].dw_mid.conv.weight)
    save_file({"conv_stem.weight": torch.zeros(1)}, "b.safetensors")
    with pytest.raises(InputError, match=r"b\.safetensors: not for this backbone"):
        load_pretrained(backbone, "b.safetensors")
