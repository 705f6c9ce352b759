"""MMDetection datasets for every annotation format, and for SeaShips."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from mmdet.datasets import BaseDetDataset, XMLDataset
from mmdet.registry import DATASETS

from mmship.annotations.loader import ConcatReader
from mmship.annotations.sample import ImageAnnotation, get_class_names
from mmship.annotations.voc import VocReader
from mmship.datasets.transforms.letterbox import move_tta_flip_before_padding
from mmship.datasets.transforms.loading import replace_image_loader
from mmship.evaluation.metrics.annotation_store import store_annotations
from mmship.utils.fileio import walk_files


@DATASETS.register_module()
class ShipDataset(BaseDetDataset):
    """The images of `split` in `data_root`, or for VOC those that `ann_file` lists.

    The classes are those in `metainfo`, or else those of the train split. Any other label raises
    an error, where MMDetection's `XMLDataset` would silently drop it.

    Args:
        more_roots: Additional datasets. They share the pipeline, so a mosaic mixes their images.
        single_class: Map all classes to `ship`.
        labels: The annotation format, if a directory contains several.
        val_data: The only validation dataset. No images are then held out of the others.
    """

    METAINFO: ClassVar[dict[str, Any]] = {"palette": "random"}
    filter_data = XMLDataset.filter_data

    def __init__(
        self,
        *,
        split: str = "train",
        more_roots: Sequence[str] = (),
        single_class: bool = False,
        labels: str | None = None,
        val_data: str | None = None,
        **options: Any,
    ) -> None:
        self.split = split
        self.more_roots = more_roots
        self.single_class = single_class
        self.labels = labels
        self.val_data = val_data
        options["pipeline"] = move_tta_flip_before_padding(options.get("pipeline", []))
        super().__init__(**options)

    @property
    def pipeline(self) -> Any:
        return self._pipeline

    @pipeline.setter
    def pipeline(self, pipeline: Any) -> None:
        # Not in the config: MMDetection's inference APIs require `LoadImageFromFile` there.
        pipeline.transforms = list(map(replace_image_loader, pipeline.transforms))
        self._pipeline = pipeline

    def load_data_list(self) -> list[dict[str, Any]]:
        root = Path(self.data_root)
        reader = ConcatReader(
            [root, *self.more_roots], self.single_class, self.labels, self.val_data
        )
        if self.ann_file:
            listed = VocReader(root, list(walk_files(root))).read_list(Path(self.ann_file))
            annotations = [
                annotation.to_single_class() if self.single_class else annotation
                for annotation in listed
            ]
            annotations_by_root = [(root, annotations)]
        else:
            annotations_by_root = reader.read_by_root(self.split)
        if self.test_mode:
            for _, annotations in annotations_by_root:
                store_annotations(annotations)
        if not self._metainfo.get("classes"):
            self._metainfo["classes"] = get_class_names(reader.read("train"))
        return [
            self._build_data_info(annotation) | {"root_path": str(root.absolute())}
            for root, annotations in annotations_by_root
            for annotation in annotations
        ]

    def _build_data_info(self, annotation: ImageAnnotation) -> dict[str, Any]:
        gt = annotation.get_ground_truth(self._metainfo["classes"], for_training=not self.test_mode)
        instances = zip(gt.boxes.tolist(), gt.labels, gt.difficult, strict=True)
        return {
            "img_id": annotation.image_path.stem,
            "img_path": str(annotation.image_path),
            "width": annotation.size[0],
            "height": annotation.size[1],
            "instances": [
                {"bbox": box, "bbox_label": int(label), "ignore_flag": int(difficult)}
                for box, label, difficult in instances
            ],
        }


@DATASETS.register_module()
class SeaShipsDataset(ShipDataset):
    """A `ShipDataset` with the six classes of SeaShips (Shao et al.), in their published order."""

    METAINFO: ClassVar[dict[str, Any]] = {
        "classes": (
            "ore carrier",
            "bulk cargo carrier",
            "general cargo ship",
            "container ship",
            "fishing boat",
            "passenger ship",
        ),
        "palette": "random",
    }
