"""The annotations of the current run's test datasets, by image path.

A data sample is no reliable source of ground truth: test-time augmentation flips its boxes, and
`test.py --out` removes them.
"""

from collections.abc import Iterable
from pathlib import Path

from mmengine.logging import MessageHub

from mmship.annotations.sample import ImageAnnotation

_MESSAGE_HUB_KEY = "mmship_annotations"


def store_annotations(annotations: Iterable[ImageAnnotation]) -> None:
    hub = MessageHub.get_current_instance()
    added = {annotation.image_path.absolute(): annotation for annotation in annotations}
    hub.update_info(_MESSAGE_HUB_KEY, hub.get_info(_MESSAGE_HUB_KEY, {}) | added, resumed=False)


def find_annotation(image_path: str) -> ImageAnnotation | None:
    annotations = MessageHub.get_current_instance().get_info(_MESSAGE_HUB_KEY, {})
    return annotations.get(Path(image_path).absolute())
