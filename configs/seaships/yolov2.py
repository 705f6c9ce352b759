# The paper's baseline: plain YOLOv2, with all five anchors on its one output.
_base_ = "paper.py"

anchors = [size for level in _base_.model.bbox_head.anchors for size in level]
model = dict(
    neck=dict(type="PassthroughNeck"),
    bbox_head=dict(in_channels=(1024,), strides=(32,), anchors=[anchors], loss=dict(measure="iou")),
)
