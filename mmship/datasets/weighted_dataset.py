"""Random sampling from several datasets, with a weight for each."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import DATASETS

from mmship.utils.logging import logger


@DATASETS.register_module()
class WeightedDataset:
    """Wrap a `ShipDataset` with several roots, and return a random image for any index.

    A root is drawn in proportion to its weight times `image_count ** size_exponent`. Unlike a
    sampler, a wrapper also weights the images that `MultiImageMixDataset` adds to a mosaic.

    Args:
        dataset: The config of the `ShipDataset`.
        weights: Factors by the name of the root directory; for a root that is a file, by the name
            of its directory. The default is 1.
        size_exponent: At 1 all images are equally likely, and at 0 all roots.
        epoch_size: Samples per epoch. The default is the number of images.
    """

    def __init__(
        self,
        dataset: dict[str, Any],
        weights: Mapping[str, float] | None = None,
        size_exponent: float = 1.0,
        epoch_size: int | None = None,
    ) -> None:
        self.dataset = DATASETS.build(dataset)
        self.metainfo = self.dataset.metainfo
        self.epoch_size = epoch_size or len(self.dataset)
        weights = weights or {}
        roots = [self.dataset.get_data_info(i)["root_path"] for i in range(len(self.dataset))]
        image_counts = Counter(roots)
        root_weights = {
            root: weights.get(_get_directory_name(Path(root)), 1) * count**size_exponent
            for root, count in image_counts.items()
        }
        image_weights = np.array([root_weights[root] / image_counts[root] for root in roots])
        if (image_weights < 0).any() or not image_weights.any():
            raise ValueError(f"weights must be non-negative and not all 0, got {dict(weights)}")
        self._cumulative_weights = image_weights.cumsum()
        for root, weight in root_weights.items():
            logger.info("%.1f%% of samples are from %s", 100 * weight / image_weights.sum(), root)

    def full_init(self) -> None:
        self.dataset.full_init()

    def get_data_info(self, index: int) -> dict[str, Any]:
        """For `AspectRatioBatchSampler`. It does not describe the image that `index` returns."""
        return self.dataset.get_data_info(index % len(self.dataset))

    def __len__(self) -> int:
        return self.epoch_size

    def __getitem__(self, index: int) -> dict[str, Any]:
        threshold = np.random.uniform(0, self._cumulative_weights[-1])
        return self.dataset[int(self._cumulative_weights.searchsorted(threshold, "right"))]


def _get_directory_name(root: Path) -> str:
    return root.parent.name if root.is_file() else root.name
