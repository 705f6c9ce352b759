"""Find, classify and track ships in waterway and port video."""

from mmship import compat

__version__ = "0.4.0"

# This module runs at every start of Python, so each public name is imported on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from mmship.apis.anchors import find_anchors as find_anchors
    from mmship.apis.benchmark import bench as bench
    from mmship.apis.compare.run import compare as compare
    from mmship.apis.config import write_config as write_config
    from mmship.apis.dataset import check_data as check_data
    from mmship.apis.dataset import convert_data as convert_data
    from mmship.apis.dataset import split_data as split_data
    from mmship.apis.demo import demo as demo
    from mmship.apis.detect import detect as detect
    from mmship.apis.detector import Detector as Detector
    from mmship.apis.diagnostics import doctor as doctor
    from mmship.apis.evaluate import evaluate as evaluate
    from mmship.apis.export import export as export
    from mmship.apis.track import track as track
    from mmship.apis.track_single import follow as follow
    from mmship.apis.train import train as train
    from mmship.structures.instances import Detections as Detections
    from mmship.tracking.mot.config import TrackerConfig as TrackerConfig
    from mmship.tracking.mot.tracker import Tracker as Tracker
    from mmship.tracking.sot.tracker import Follower as Follower
    from mmship.utils.errors import InputError as InputError
    from mmship.utils.errors import MMShipError as MMShipError

_MODULE_BY_NAME = {
    "Detections": "structures.instances",
    "Detector": "apis.detector",
    "Follower": "tracking.sot.tracker",
    "InputError": "utils.errors",
    "MMShipError": "utils.errors",
    "Tracker": "tracking.mot.tracker",
    "TrackerConfig": "tracking.mot.config",
    "bench": "apis.benchmark",
    "check_data": "apis.dataset",
    "compare": "apis.compare.run",
    "convert_data": "apis.dataset",
    "demo": "apis.demo",
    "detect": "apis.detect",
    "doctor": "apis.diagnostics",
    "evaluate": "apis.evaluate",
    "export": "apis.export",
    "find_anchors": "apis.anchors",
    "follow": "apis.track_single",
    "split_data": "apis.dataset",
    "track": "apis.track",
    "train": "apis.train",
    "write_config": "apis.config",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


compat.install()
