_base_ = "paper-quarter.py"

model = dict(bbox_head=dict(loss=dict(measure="giou")))
