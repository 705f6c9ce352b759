"""Near-duplicate detection on grayscale thumbnails."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial import KDTree

from mmship.annotations.issues import DatasetIssue, IssueHandler, raise_issue
from mmship.io.image import read_image
from mmship.structures.bbox import Array
from mmship.utils.concurrency import map_in_threads
from mmship.utils.errors import InputError
from mmship.utils.logging import create_progress_bar

THUMBNAIL_SIDE_PIXELS = 24
COARSE_SIDE_PIXELS = 4  # Few enough dimensions for a fast k-d tree search.
NEIGHBOR_COUNT = 4
MAX_DUPLICATE_DISTANCE = 0.12


def load_thumbnails(images: list[Path], on_issue: IssueHandler = raise_issue) -> Array:
    """Return (N, 24, 24) grayscale thumbnails. That of a corrupt image is black."""

    def load_thumbnail(path: Path) -> Array | DatasetIssue:
        try:
            gray = cv2.cvtColor(read_image(path), cv2.COLOR_BGR2GRAY)
        except InputError as error:
            return DatasetIssue("broken", path, str(error))
        return cv2.resize(
            gray, (THUMBNAIL_SIDE_PIXELS, THUMBNAIL_SIDE_PIXELS), interpolation=cv2.INTER_AREA
        )

    thumbnails = np.zeros((len(images), THUMBNAIL_SIDE_PIXELS, THUMBNAIL_SIDE_PIXELS), np.uint8)
    results = create_progress_bar(
        map_in_threads(load_thumbnail, images), "loading thumbnails", len(images)
    )
    for index, result in enumerate(results):
        if isinstance(result, DatasetIssue):
            on_issue(result)
        else:
            thumbnails[index] = result
    return thumbnails


def compute_thumbnail_distance(a: Array, b: Array) -> float:
    """Return the zero-mean RMS difference over the contrast: 0 if equal, about 1.4 if unrelated."""
    contrast = np.sqrt((cv2.meanStdDev(a)[1].item() ** 2 + cv2.meanStdDev(b)[1].item() ** 2) / 2)
    distance = cv2.meanStdDev(a.astype(np.int16) - b)[1].item()
    return distance / contrast if contrast else np.inf  # Undefined for blank images.


def find_near_duplicates(queries: Array, references: Array) -> Iterator[tuple[int, int, float]]:
    """Yield (query index, reference index, distance) of close pairs, including mirrored ones."""
    if not (len(queries) and len(references)):
        return
    # Equal keys slow a k-d tree.
    keys, first_indices = np.unique(_compute_coarse_keys(references), axis=0, return_index=True)
    tree = KDTree(keys)
    # The coarse distance is a lower bound of the full one, so it can prune the search.
    radius = MAX_DUPLICATE_DISTANCE * COARSE_SIDE_PIXELS
    for view in (queries, queries[:, :, ::-1]):
        _, neighbors = tree.query(_compute_coarse_keys(view), NEIGHBOR_COUNT, 1, 2, radius)
        for query_index, rank in np.argwhere(neighbors < len(keys)).tolist():
            reference_index = int(first_indices[neighbors[query_index, rank]])
            query = np.ascontiguousarray(view[query_index])
            distance = compute_thumbnail_distance(query, references[reference_index])
            if distance <= MAX_DUPLICATE_DISTANCE:
                yield query_index, reference_index, distance


def _compute_coarse_keys(thumbnails: Array) -> Array:
    """Return (N, 16) block means of the standardized thumbnails."""
    block_side = THUMBNAIL_SIDE_PIXELS // COARSE_SIDE_PIXELS
    keys = np.empty((len(thumbnails), COARSE_SIDE_PIXELS**2), np.float32)
    for start in range(0, len(thumbnails), 4096):  # In chunks, to bound memory use.
        chunk = thumbnails[start : start + 4096].astype(np.float32)
        chunk -= chunk.mean(axis=(1, 2), keepdims=True)
        chunk /= chunk.std(axis=(1, 2), keepdims=True).clip(1e-3)
        blocks = chunk.reshape(-1, COARSE_SIDE_PIXELS, block_side, COARSE_SIDE_PIXELS, block_side)
        keys[start : start + 4096] = blocks.mean(axis=(2, 4)).reshape(len(chunk), -1)
    return keys
