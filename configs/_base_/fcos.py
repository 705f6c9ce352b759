# Only the model: MMDetection's config also contains the COCO dataset and schedule.
_base_ = []  # Otherwise the import makes MMEngine parse this as a pure-Python config.
from mmengine.hub import get_config

model = get_config(
    "mmdet::fcos/fcos_r50-caffe_fpn_gn-head-center-normbbox-centeronreg-giou_1x_coco.py"
).model
