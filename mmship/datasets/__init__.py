"""Datasets and augmentation, registered in MMDetection's registries."""

from mmship.datasets.collate import stack_images
from mmship.datasets.ship_dataset import SeaShipsDataset, ShipDataset
from mmship.datasets.transforms.copy_paste import PasteDistantShips
from mmship.datasets.transforms.darknet import DarknetColor, DarknetJitter
from mmship.datasets.transforms.degradation import CameraFaults
from mmship.datasets.transforms.letterbox import FitInput
from mmship.datasets.transforms.mosaic import ZoomMosaic
from mmship.datasets.transforms.zoom_out_mosaic import ZoomOutMosaic
from mmship.datasets.video_datasets import ShipClipsDataset, ShipTracksDataset
from mmship.datasets.weighted_dataset import WeightedDataset

__all__ = [
    "CameraFaults",
    "DarknetColor",
    "DarknetJitter",
    "FitInput",
    "PasteDistantShips",
    "SeaShipsDataset",
    "ShipClipsDataset",
    "ShipDataset",
    "ShipTracksDataset",
    "WeightedDataset",
    "ZoomMosaic",
    "ZoomOutMosaic",
    "stack_images",
]
