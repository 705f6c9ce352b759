# Semantic aggregation and DIoU on a light pretrained backbone, with a level for distant ships.
_base_ = "../_base_/recipe.py"

model = dict(
    type="SingleStageDetector",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
        non_blocking=True,
    ),
    backbone=dict(
        type="MobileNetV4",
        depths=(6, 4),
        init_cfg=dict(type="ModelHub", checkpoint="timm/mobilenetv4_conv_small.e2400_r224_in1k"),
    ),
    neck=dict(type="CompactNeck"),
    bbox_head=dict(type="CompactHead", num_classes=6),
    train_cfg=dict(assigner=dict(type="AlignedAssigner")),
    test_cfg=dict(
        score_thr=0.001,
        nms_pre=3000,
        nms=dict(type="nms", iou_threshold=0.55),
        vote_iou=0.7,
        max_per_img=300,
    ),
)
optim_wrapper = dict(optimizer=dict(lr=4e-3))
