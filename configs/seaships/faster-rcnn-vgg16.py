# The Faster R-CNN baseline of Ren et al.: VGG16, with one feature map at stride 16.
_base_ = "faster-rcnn.py"

start = dict(type="ModelHub", checkpoint="timm/vgg16.tv_in1k")
model = dict(
    backbone=dict(_delete_=True, type="VGG16", for_ssd=False, init_cfg=start),
    neck=None,
    rpn_head=dict(
        in_channels=512,
        feat_channels=512,
        anchor_generator=dict(scales=[1, 2, 4, 8, 16], strides=[16]),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=512, featmap_strides=[16]),
        bbox_head=dict(in_channels=512),
    ),
)
optim_wrapper = dict(optimizer=dict(lr=1e-4))  # It has no norm layers.
