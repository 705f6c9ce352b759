_base_ = "yolov2.py"

width = dict(widen_factor=0.25)
model = dict(backbone=width, neck=width, bbox_head=width)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
