# MMDetection's FCOS with ResNet-50, center sampling and GIoU.
_base_ = ["../_base_/fcos.py", "../_base_/baseline.py"]

model = dict(
    # The hub has torchvision's weights, not Caffe's.
    data_preprocessor=dict(
        mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True
    ),
    backbone=dict(
        style="pytorch", init_cfg=dict(type="ModelHub", checkpoint="timm/resnet50.tv_in1k")
    ),
    bbox_head=dict(num_classes=6),
)
