"""Export metadata: class names, preprocessing and postprocessing, and their JSON mapping."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import cv2

from mmship.inference.postprocess import Postprocessor
from mmship.inference.preprocess import Preprocessor, round_up_to_stride
from mmship.structures.bbox import Array, Size
from mmship.utils.errors import InputError
from mmship.utils.validation import check_input_size, check_range

FORMAT_VERSION = 2
METADATA_KEY = "mmship"  # The key in ONNX `metadata_props`.


@dataclass(frozen=True, slots=True)
class ExportMetadata:
    classes: tuple[str, ...]
    rgb: bool  # The channel order of the network input: RGB if true, else BGR.
    preprocessor: Preprocessor
    postprocessor: Postprocessor

    def apply_overrides(self, size: Size | None, min_score: float | None) -> Self:
        preprocessor, postprocessor = self.preprocessor, self.postprocessor
        if size:
            preprocessor = replace(preprocessor, size=size, max_zoom=None)
        if min_score is not None:
            postprocessor = replace(postprocessor, min_score=min_score)
        return replace(self, preprocessor=preprocessor, postprocessor=postprocessor)

    def preprocess(self, image: Array) -> tuple[Array, Size]:
        """Return the network input for a BGR image, and its size before padding."""
        padded, scaled_size = self.preprocessor.resize_and_pad(image)
        return cv2.cvtColor(padded, cv2.COLOR_BGR2RGB) if self.rgb else padded, scaled_size

    def to_json(self) -> str:
        return json.dumps(
            {
                "format": FORMAT_VERSION,
                "classes": self.classes,
                "rgb": self.rgb,
                "framing": self.preprocessor.as_dict(),
                "selection": self.postprocessor.as_dict(),
            }
        )

    @classmethod
    def from_json(cls, text: str, path: Path) -> Self:
        try:
            content = json.loads(text)
            if content["format"] > FORMAT_VERSION:
                raise ValueError(f"unsupported format {content['format']}; upgrade mmship")
            preprocessor = Preprocessor.from_dict(content["framing"])
            postprocessor = Postprocessor.from_dict(content["selection"])
            for key, parsed in {
                "framing": preprocessor.as_dict(),
                "selection": postprocessor.as_dict(),
            }.items():
                if unknown_keys := content[key].keys() - parsed.keys():
                    raise ValueError(f"unknown keys in {key}: {sorted(unknown_keys)}")
            check_input_size(
                round_up_to_stride(preprocessor.size)
                if preprocessor.pad_to_stride
                else preprocessor.size
            )
            check_range("max_zoom", preprocessor.max_zoom, 0.01, 100)
            for name, value in postprocessor.as_dict().items():
                check_range(name, value, -1, 1_000_000)
            classes = tuple(map(str, content["classes"]))
            return cls(classes, content["rgb"], preprocessor, postprocessor)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise InputError(f"{path}: invalid export metadata: {error}") from error
