# For a CPU: the backbone of `compact`, and a quarter of the channels.
_base_ = "fcos.py"

start = dict(type="ModelHub", checkpoint="timm/mobilenetv4_conv_small.e2400_r224_in1k")
model = dict(
    backbone=dict(_delete_=True, type="MobileNetV4", depths=(6, 4), init_cfg=start),
    neck=dict(in_channels=[32, 64, 96, 128], out_channels=64),
    bbox_head=dict(in_channels=64, feat_channels=64, norm_cfg=dict(type="GN", num_groups=8)),
)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
