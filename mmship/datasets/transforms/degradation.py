"""Image degradation: haze, blur, text overlay and JPEG compression."""

from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from numpy.random import randint, uniform


@TRANSFORMS.register_module()
class CameraFaults(BaseTransform):
    """Apply haze, color cast, blur, text overlay and JPEG compression, each with `prob`."""

    def __init__(self, prob: float = 0.3) -> None:
        self.prob = prob

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = results["img"]
        haze, cast, blur, text, compress = uniform(size=5) < self.prob
        if haze or cast:
            transmission = uniform(0.45, 1) if haze else 1
            gains = transmission * (uniform(0.85, 1.15, 3) if cast else np.ones(3))
            airlight = np.full(3, (1 - transmission) * uniform(60, 220))
            image = cv2.transform(image, np.column_stack([np.diag(gains), airlight]))
        if blur:
            image = cv2.GaussianBlur(image, (5, 5), uniform(0.5, 1.3))
        if text:
            image = np.ascontiguousarray(image)
            height, width = image.shape[:2]
            caption = "".join(map(chr, randint(45, 91, randint(6, 24))))
            origin = (randint(width), int(height * (uniform(0.03, 0.12) + 0.87 * randint(2))))
            color = (255 * randint(2),) * 3
            font = cv2.FONT_HERSHEY_SIMPLEX
            cv2.putText(image, caption, origin, font, uniform(0.4, 1.2), color, randint(1, 4))
        if compress:
            _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, randint(25, 80)])
            image = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
        results["img"] = image
        return results
