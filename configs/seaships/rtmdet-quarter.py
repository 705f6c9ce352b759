# For a CPU: the backbone of `compact`, and a quarter of RTMDet-l's channels.
_base_ = "rtmdet.py"

start = dict(type="ModelHub", checkpoint="timm/mobilenetv4_conv_small.e2400_r224_in1k")
model = dict(
    data_preprocessor=dict(
        mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True
    ),
    backbone=dict(
        _delete_=True, type="MobileNetV4", depths=(6, 4), out_indices=(1, 2, 3), init_cfg=start
    ),
    neck=dict(in_channels=[64, 96, 128], out_channels=64),
    bbox_head=dict(in_channels=64, feat_channels=64),
)
optim_wrapper = dict(
    optimizer=dict(lr=4e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.3)))
)
