# MMDetection's RTMDet-tiny. The hub has no CSPNeXt: pass OpenMMLab's file with --backbone.
_base_ = ["../_base_/rtmdet.py", "../_base_/baseline.py"]

model = dict(
    data_preprocessor=dict(pad_size_divisor=32),
    backbone=dict(init_cfg=None),
    bbox_head=dict(num_classes=6),
)
optim_wrapper = dict(
    optimizer=dict(lr=2e-3),
    # The head shares its convolutions across levels.
    paramwise_cfg=dict(bypass_duplicate=True, custom_keys=dict(_delete_=True)),
)
