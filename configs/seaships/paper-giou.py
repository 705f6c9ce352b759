_base_ = "paper.py"

model = dict(bbox_head=dict(loss=dict(measure="giou")))
