"""The preprocessing of exported models, as a test pipeline transform."""

from typing import Any

from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from mmship.config_tools.traversal import get_type_name, iter_nested_dicts
from mmship.inference.preprocess import Preprocessor
from mmship.structures.bbox import Size


@TRANSFORMS.register_module()
class FitInput(BaseTransform):
    """Resize the image, keeping its aspect ratio, and pad it. Boxes are not transformed.

    Args:
        scale: The input (width, height).
        max_zoom: If set, the input has the image's aspect ratio and at most the area of `scale`,
            and a small image is upscaled by at most this factor.
    """

    def __init__(self, scale: Size, max_zoom: float | None = None) -> None:
        self.preprocessor = Preprocessor((scale[0], scale[1]), max_zoom=max_zoom)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        height, width = results["img"].shape[:2]
        results["img"], scaled_size = self.preprocessor.resize_and_pad(results["img"])
        results["img_shape"] = scaled_size[::-1]
        results["scale_factor"] = (scaled_size[0] / width, scaled_size[1] / height)
        return results


def move_tta_flip_before_padding(pipeline: list[Any]) -> list[Any]:
    """Reorder the pipeline that `test.py --tta` builds by default; return any other unchanged.

    It flips after `FitInput`, which moves the padding to the left and so shifts the boxes.
    """
    match pipeline:
        case [load, *steps, {"type": "TestTimeAug", "transforms": [flips, pack]} as tta] if (
            "FitInput" in map(get_type_name, iter_nested_dicts(steps))
            and set(map(get_type_name, iter_nested_dicts(flips))) == {"RandomFlip"}
        ):
            return [load, {**tta, "transforms": [flips, *([step] for step in steps), pack]}]
    return pipeline
