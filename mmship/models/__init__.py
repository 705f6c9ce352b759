"""Detector modules and tracker models, registered in MMDetection's registries."""

from mmship.models.backbones.darknet19 import Darknet19
from mmship.models.backbones.mobilenet_v4 import MobileNetV4
from mmship.models.backbones.vgg16 import VGG16
from mmship.models.dense_heads.compact_head import CompactHead
from mmship.models.dense_heads.yolov2_head import YOLOv2Head
from mmship.models.losses.yolov2_loss import YOLOv2Loss
from mmship.models.mot.multi_ship_tracker import MultiShipTracker
from mmship.models.necks.compact_neck import CompactNeck
from mmship.models.necks.passthrough_neck import PassthroughNeck
from mmship.models.necks.semantic_aggregation_fpn import SemanticAggregationFPN
from mmship.models.necks.semantic_aggregation_neck import SemanticAggregationNeck
from mmship.models.sot.single_ship_tracker import SingleShipTracker
from mmship.models.task_modules.assigners.task_aligned_assigner import AlignedAssigner
from mmship.models.task_modules.assigners.yolov2_assigner import YOLOv2Assigner
from mmship.models.utils.darknet_init import DarknetInit
from mmship.models.utils.hub_init import ModelHubInit

__all__ = [
    "VGG16",
    "AlignedAssigner",
    "CompactHead",
    "CompactNeck",
    "Darknet19",
    "DarknetInit",
    "MobileNetV4",
    "ModelHubInit",
    "MultiShipTracker",
    "PassthroughNeck",
    "SemanticAggregationFPN",
    "SemanticAggregationNeck",
    "SingleShipTracker",
    "YOLOv2Assigner",
    "YOLOv2Head",
    "YOLOv2Loss",
]
