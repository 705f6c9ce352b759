# Only the model: MMDetection's config also contains the COCO dataset and schedule.
_base_ = []  # Otherwise the import makes MMEngine parse this as a pure-Python config.
from mmengine.hub import get_config

model = get_config("mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py").model
