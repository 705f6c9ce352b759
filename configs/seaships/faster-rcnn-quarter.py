# For a CPU: the backbone of `compact`, and a quarter of the channels and proposals.
_base_ = "faster-rcnn.py"

start = dict(type="ModelHub", checkpoint="timm/mobilenetv4_conv_small.e2400_r224_in1k")
model = dict(
    backbone=dict(_delete_=True, type="MobileNetV4", depths=(6, 4), init_cfg=start),
    neck=dict(in_channels=[32, 64, 96, 128], out_channels=64),
    rpn_head=dict(in_channels=64, feat_channels=64),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=64, roi_layer=dict(sampling_ratio=2)),
        bbox_head=dict(in_channels=64, fc_out_channels=256),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=500, max_per_img=250), rcnn=dict(sampler=dict(num=128))
    ),
    test_cfg=dict(rpn=dict(nms_pre=250, max_per_img=250)),
)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
