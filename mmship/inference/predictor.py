"""Preprocessing, the backend call and postprocessing, for a batch of images."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mmship.inference.backend import Backend
from mmship.inference.metadata import ExportMetadata
from mmship.structures.bbox import Array, Size
from mmship.structures.instances import Detections

MAX_BATCH_SIZE = 8
MAX_BATCH_PIXELS = 1 << 23  # Bounds activation memory at large input sizes.


@dataclass(frozen=True, slots=True)
class Predictor:
    backend: Backend
    metadata: ExportMetadata

    def detect_batch(self, images: Sequence[Array]) -> list[Detections]:
        """Return the detections of each BGR image, in input order.

        Only images with the same padded size share a batch, so no image gets extra padding.
        """
        sizes = [(image.shape[1], image.shape[0]) for image in images]
        groups: dict[Size, list[int]] = defaultdict(list)
        for index, size in enumerate(sizes):
            groups[self.metadata.preprocessor.compute_sizes(size)[1]].append(index)
        results = {}
        for padded_size, group in groups.items():
            for indices in _split_batches(group, padded_size):
                inputs = [self.metadata.preprocess(images[index]) for index in indices]
                outputs = self.backend(np.stack([pixels for pixels, _ in inputs]))
                for index, (_, scaled_size), boxes, scores in zip(
                    indices, inputs, *outputs, strict=True
                ):
                    results[index] = self.metadata.postprocessor(
                        boxes, scores, scaled_size, sizes[index]
                    )
        return [results[index] for index in range(len(images))]


def _split_batches(indices: list[int], padded_size: Size) -> Iterator[list[int]]:
    """Split into batches whose sizes are powers of two, which bounds the compiled shapes."""
    limit = max(min(MAX_BATCH_SIZE, MAX_BATCH_PIXELS // math.prod(padded_size)), 1)
    while indices:
        batch_size = 1 << (min(len(indices), limit).bit_length() - 1)
        yield indices[:batch_size]
        indices = indices[batch_size:]
