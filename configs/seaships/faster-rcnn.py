# MMDetection's Faster R-CNN with ResNet-50 and FPN.
_base_ = ["mmdet::_base_/models/faster-rcnn_r50_fpn.py", "../_base_/baseline.py"]

model = dict(
    backbone=dict(init_cfg=dict(type="ModelHub", checkpoint="timm/resnet50.tv_in1k")),
    # Anchors from 16 pixels, with lower height-to-width ratios than COCO's.
    rpn_head=dict(anchor_generator=dict(scales=[4, 8], ratios=[0.25, 0.5, 1.0])),
    roi_head=dict(bbox_head=dict(num_classes=6)),
)
