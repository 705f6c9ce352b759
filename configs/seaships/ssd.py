# MMDetection's SSD with VGG16, the baseline of Ren et al., adapted to any input size.
_base_ = ["mmdet::_base_/models/ssd300.py", "../_base_/baseline.py"]

start = dict(type="ModelHub", checkpoint="timm/vgg16.tv_in1k")
model = dict(
    data_preprocessor=dict(std=[58.395, 57.12, 57.375], pad_size_divisor=32),
    backbone=dict(_delete_=True, type="VGG16", init_cfg=start),
    neck=dict(level_strides=(2, 2, 2, 2), level_paddings=(1, 1, 1, 1)),
    bbox_head=dict(
        num_classes=6,
        anchor_generator=dict(
            _delete_=True,
            type="SSDAnchorGenerator",
            scale_major=False,
            strides=[8, 16, 32, 64, 128, 256],
            ratios=[[2, 3]] * 6,
            min_sizes=[14, 36, 72, 128, 208, 320],
            max_sizes=[36, 72, 128, 208, 320, 480],
        ),
    ),
)
optim_wrapper = dict(optimizer=dict(lr=1e-4))  # It has no norm layers.
