# A quarter of the width, which trains in minutes on a CPU.
_base_ = "paper.py"

width = dict(widen_factor=0.25)
model = dict(backbone=width, neck=width, bbox_head=width)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
