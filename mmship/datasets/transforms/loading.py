"""Image loading with the decoder of inference."""

from pathlib import Path
from typing import Any

import numpy as np
from mmcv.transforms import LoadImageFromFile

from mmship.io.image import read_image


class LoadImageAsInInference(LoadImageFromFile):
    """Decodes with `read_image`. MMCV keeps only the top byte of a 16-bit image."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = read_image(Path(results["img_path"]))
        results["img"] = image.astype(np.float32) if self.to_float32 else image
        results["img_shape"] = results["ori_shape"] = image.shape[:2]
        return results


def replace_image_loader(transform: Any) -> Any:
    """Return `transform`, or `LoadImageAsInInference` if it is MMCV's color image loader."""
    if type(transform) is LoadImageFromFile and transform.color_type == "color":
        return LoadImageAsInInference(to_float32=transform.to_float32)
    return transform
