# For a CPU: the backbone of `compact`, and a quarter of the channels.
_base_ = "ssd.py"

start = dict(type="ModelHub", checkpoint="timm/mobilenetv4_conv_small.e2400_r224_in1k")
channels = (64, 96, 128, 64, 64, 64)
model = dict(
    backbone=dict(type="MobileNetV4", depths=(6, 4), out_indices=(1, 2, 3), init_cfg=start),
    neck=dict(
        in_channels=channels[:3],
        out_channels=channels,
        level_strides=(2, 2, 2),
        level_paddings=(1, 1, 1),
        l2_norm_scale=None,
    ),
    bbox_head=dict(in_channels=channels, init_cfg=dict(type="Normal", layer="Conv2d", std=0.001)),
)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
