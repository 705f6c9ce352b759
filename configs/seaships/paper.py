# The detector of Ren et al.: YOLOv2 with semantic aggregation, two outputs and DIoU.
_base_ = ["../_base_/seaships.py", "../_base_/schedule.py", "../_base_/runtime.py"]

norm_cfg = dict(type="BN", eps=1e-5, momentum=0.05)
model = dict(
    type="SingleStageDetector",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[0.0, 0.0, 0.0],
        std=[255.0, 255.0, 255.0],
        bgr_to_rgb=True,
        pad_size_divisor=32,
        batch_augments=[
            dict(type="BatchSyncRandomResize", random_size_range=(320, 608), interval=10)
        ],
    ),
    backbone=dict(type="Darknet19", norm_cfg=norm_cfg),
    neck=dict(type="SemanticAggregationNeck", reorg="pixel_unshuffle", norm_cfg=norm_cfg),
    bbox_head=dict(
        type="YOLOv2Head",
        num_classes=6,
        in_channels=(128, 1024),
        strides=(16, 32),
        anchors=[  # width and height in input pixels, for each stride
            [(31.4, 14.6), (66.7, 26.6)],
            [(117.9, 44.7), (203.9, 63.9), (283.2, 105.5)],
        ],
        initial_objectness=0.01,
        loss=dict(
            type="YOLOv2Loss",
            measure="diou",
            class_loss="cross_entropy",
            favour_small_boxes=True,
            prior_images=0,
        ),
    ),
    train_cfg=dict(assigner=dict(type="YOLOv2Assigner")),
    test_cfg=dict(score_thr=0.005, nms=dict(type="nms", iou_threshold=0.45), max_per_img=100),
)
