"""Compares the batched head with reference loops written from the paper's equations."""

import itertools
import math

import pytest
import torch
from mmengine.structures import InstanceData
from torchvision import ops

from mmship.models import YOLOv2Head
from mmship.models.utils.bbox_overlaps import compute_bbox_overlaps

ANCHORS = [[(20, 10), (36, 20)], [(50, 40), (70, 30), (90, 60)]]
STRIDES = (16, 32)
CLASS_COUNT = 3
WIDTH_PIXELS = 128
HEIGHT_PIXELS = 96
REFERENCE_OVERLAPS = {
    "iou": ops.box_iou,
    "giou": ops.generalized_box_iou,
    "diou": ops.distance_box_iou,
}


def make_head(**loss):
    return YOLOv2Head(CLASS_COUNT, in_channels=(4, 4), anchors=ANCHORS, loss=loss)


def sample_boxes(count):
    low = torch.rand(count, 2) * torch.tensor([40, 30])
    return torch.cat([low, low + 8 + torch.rand(count, 2) * torch.tensor([80, 58])], dim=1)


def sample_outputs(batch_size):
    shapes = [
        (len(a) * (5 + CLASS_COUNT), HEIGHT_PIXELS // s, WIDTH_PIXELS // s)
        for a, s in zip(ANCHORS, STRIDES, strict=True)
    ]
    return [(torch.randn(batch_size, *shape) / 2).requires_grad_() for shape in shapes]


def compute_reference_loss(
    outputs, batch_gt_instances, measure, class_loss, favour_small_boxes, prior_images
):
    """Evaluate Eq. 7 for one prior at a time."""
    terms = dict.fromkeys(["noobj", "prior", "coord", "obj", "class"], torch.tensor(0.0))
    anchors = [(level, a, *size) for level in (0, 1) for a, size in enumerate(ANCHORS[level])]
    for image, gt in enumerate(batch_gt_instances):
        assignments = {}
        for index, (x1, y1, x2, y2) in enumerate(gt.bboxes.tolist()):
            w, h = x2 - x1, y2 - y1
            intersections = [min(w, aw) * min(h, ah) for *_, aw, ah in anchors]
            ious = [
                s / (w * h + aw * ah - s)
                for s, (*_, aw, ah) in zip(intersections, anchors, strict=True)
            ]
            level, a, *_ = anchors[ious.index(max(ious))]
            prior = level, a, (x1 + x2) / 2 // STRIDES[level], (y1 + y2) / 2 // STRIDES[level]
            assignments[prior] = max(assignments.get(prior, (0, 0)), (max(ious), index))

        for level, a, aw, ah in anchors:
            s = STRIDES[level]
            for i, j in itertools.product(range(WIDTH_PIXELS // s), range(HEIGHT_PIXELS // s)):
                t = outputs[level][image, a * (5 + CLASS_COUNT) : (a + 1) * (5 + CLASS_COUNT), j, i]
                b, obj = torch.cat([t[:2].sigmoid(), t[2:4]]), t[4].sigmoid()
                bx, by, bw, bh = b.tolist()
                cx, cy, w, h = (i + bx) * s, (j + by) * s, aw * math.exp(bw), ah * math.exp(bh)
                box = torch.tensor([[cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2]])
                overlaps = REFERENCE_OVERLAPS[measure](box, gt.bboxes)[0].tolist()
                if (level, a, i, j) not in assignments:
                    prior_terms = {
                        "noobj": (max(overlaps, default=0) < 0.6) * obj**2,
                        "prior": bool(prior_images)
                        * 0.01
                        * (torch.tensor([0.5, 0.5, 0, 0]) - b) ** 2,
                    }
                else:
                    index = assignments[level, a, i, j][1]
                    x1, y1, x2, y2 = gt.bboxes[index].tolist()
                    w, h, label, p = x2 - x1, y2 - y1, gt.labels[index], t[5:].softmax(0)
                    target = [
                        (x1 + x2) / 2 / s - i,
                        (y1 + y2) / 2 / s - j,
                        math.log(w / aw),
                        math.log(h / ah),
                    ]
                    scale = 2 - w * h / WIDTH_PIXELS / HEIGHT_PIXELS if favour_small_boxes else 1
                    squared = (torch.eye(CLASS_COUNT)[label] - p) ** 2
                    prior_terms = {
                        "coord": scale * (torch.tensor(target) - b) ** 2,
                        "obj": 5 * (max(overlaps[index], 0) - obj) ** 2,
                        "class": squared if class_loss == "squared" else -2 * p[label].log(),
                    }
                terms |= {name: terms[name] + value.sum() for name, value in prior_terms.items()}
    return {f"loss_{name}": value / 2 / len(batch_gt_instances) for name, value in terms.items()}


@pytest.mark.parametrize("measure", REFERENCE_OVERLAPS)
@pytest.mark.parametrize("as_paper", [True, False])
def test_loss_and_gradient_match_reference(measure, as_paper):
    torch.manual_seed(len(measure) + as_paper)
    options = dict(
        measure=measure,
        class_loss="squared" if as_paper else "cross_entropy",
        favour_small_boxes=not as_paper,
        prior_images=100 * as_paper,
    )
    # With 25 boxes, several select the same prior.
    batch_gt_instances = [
        InstanceData(bboxes=sample_boxes(n), labels=torch.randint(CLASS_COUNT, (n,)))
        for n in (25, 0, 2)
    ]
    outputs = sample_outputs(3)
    actual = make_head(**options).loss_by_feat(outputs, batch_gt_instances, [{}] * 3)
    expected = compute_reference_loss(outputs, batch_gt_instances, **options)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    gradients = [torch.autograd.grad(sum(loss.values()), outputs) for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("measure", REFERENCE_OVERLAPS)
def test_overlaps_match_torchvision(measure):
    torch.manual_seed(0)
    a, b = sample_boxes(50), sample_boxes(40) + 30
    torch.testing.assert_close(
        compute_bbox_overlaps(a[:, None], b, measure), REFERENCE_OVERLAPS[measure](a, b)
    )


def make_empty_gt():
    return [InstanceData(bboxes=torch.empty(0, 4), labels=torch.empty(0, dtype=torch.long))]


def test_prior_term_ends_after_prior_images_across_resume():
    head, resumed = make_head(prior_images=1), make_head(prior_images=1)
    assert head.loss_by_feat(sample_outputs(1), make_empty_gt(), [{}])["loss_prior"] > 0
    resumed.load_state_dict(head.state_dict())
    assert resumed.loss_by_feat(sample_outputs(1), make_empty_gt(), [{}])["loss_prior"] == 0


def test_ignored_box_is_excluded_from_background_loss():
    outputs = [torch.zeros_like(output) for output in sample_outputs(1)]
    ignored = [InstanceData(bboxes=torch.tensor([[14.0, 19, 34, 29]]))]  # Equal to one prior's box.
    without_ignored, with_ignored = (
        make_head().loss_by_feat(outputs, make_empty_gt(), [{}], x) for x in (None, ignored)
    )
    # That prior, and the other anchor with the same center.
    assert without_ignored["loss_noobj"] - with_ignored["loss_noobj"] == pytest.approx(0.5**2)


def test_large_ignored_region_is_excluded_from_background_loss():
    outputs = sample_outputs(2)
    ignored = [InstanceData(bboxes=torch.tensor([[0.0, 0, 64, HEIGHT_PIXELS]])), None]
    losses = make_head().loss_by_feat(outputs, make_empty_gt() * 2, [{}] * 2, ignored)
    for gradient in torch.autograd.grad(losses["loss_noobj"], outputs):
        left, right = gradient[:, 4 :: 5 + CLASS_COUNT].chunk(2, dim=3)
        assert not left[0].any() and left[1].all() and right.all()


def test_loss_is_finite_for_large_float16_outputs():
    batch_gt_instances = [
        InstanceData(bboxes=torch.tensor([[0.0, 0, 400, 300]]), labels=torch.tensor([0]))
    ]
    outputs = [(output * 200).half() for output in sample_outputs(1)]
    with torch.autocast("cpu", torch.float16):
        assert sum(make_head().loss_by_feat(outputs, batch_gt_instances, [{}]).values()).isfinite()


def test_predict_rescales_boxes_to_original_image():
    outputs = [torch.full_like(output, -20) for output in sample_outputs(1)]
    outputs[1][0, 8:16, 1, 2] = torch.tensor([0, 0, math.log(0.5), 0, 0, -20, -20, 20])
    meta = dict(img_shape=(HEIGHT_PIXELS, WIDTH_PIXELS), scale_factor=(0.5, 0.25))
    (detections,) = make_head().predict_by_feat(outputs, [meta], rescale=True)
    assert detections.bboxes.tolist() == [pytest.approx([125, 132, 195, 252])]
    assert (detections.labels.tolist(), detections.scores.tolist()) == ([2], [0.5])
