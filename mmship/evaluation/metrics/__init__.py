"""Metrics registered in MMDetection's registry."""

from mmship.evaluation.metrics.detection_metric import ShipMetric
from mmship.evaluation.metrics.mot_metric import MultiShipMetric
from mmship.evaluation.metrics.sot_metric import SingleShipMetric

__all__ = ["MultiShipMetric", "ShipMetric", "SingleShipMetric"]
