"""Group-aware random split: near-duplicates and adjacent video frames stay in one split."""

import math
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from statistics import median

from scipy.cluster.hierarchy import DisjointSet

from mmship.annotations.duplicates import (
    compute_thumbnail_distance,
    find_near_duplicates,
    load_thumbnails,
)
from mmship.annotations.sample import ImageAnnotation, get_class_key
from mmship.structures.bbox import Array

MAX_SIZE_RATIO = 2  # A split may deviate from its target size by this factor, to keep groups.
MAX_SAME_VIEW_DISTANCE = 0.45  # The 1st percentile of unrelated ship images. The median is 1.1.
MAX_VIDEO_STEP_DISTANCE = 0.75  # A series with a median step up to this is a video.
_AUGMENTED_SUFFIX = re.compile(r"[._]\w{3,4}\.rf\.[0-9a-f]{32}$")  # On Roboflow's augmented copies.
_VIDEO_WORDS = re.compile(r"(?<![a-z])(frames?|vid|videos?|clips?|seq|mp|avi|mov)(?![a-z])")

type Link = tuple[float, int, int]  # The distance and indices of two related images.


def split_annotations(
    annotations: Sequence[ImageAnnotation], fractions: Mapping[str, float], seed: int = 0
) -> dict[str, list[ImageAnnotation]]:
    """Assign about `fractions[name]` of the images to each named split, and the rest to train.

    Related images are merged into groups in order of distance, up to a size limit. A video that
    exceeds the limit is therefore cut where consecutive frames differ most.
    """
    images = tuple(annotation.image_path for annotation in annotations)
    links = _find_links(images, tuple(image.stat().st_mtime_ns for image in images))
    target_counts = {
        name: math.ceil(fraction * len(annotations))
        for name, fraction in fractions.items()
        if fraction
    }
    max_group_size = len(annotations) // 2
    while True:
        groups = _merge_groups(len(annotations), links, max_group_size)
        splits = _assign_groups(annotations, groups, target_counts, seed)
        is_balanced = all(
            1 / MAX_SIZE_RATIO <= len(splits[n]) / size <= MAX_SIZE_RATIO
            for n, size in target_counts.items()
        )
        if is_balanced or max_group_size <= 1:
            return {
                name: [annotations[i] for i in sorted(indices)] for name, indices in splits.items()
            }
        max_group_size //= 2


@lru_cache(maxsize=8)  # A run reads each split several times.
def _find_links(images: tuple[Path, ...], _modification_times: tuple[int, ...]) -> list[Link]:
    thumbnails = load_thumbnails(list(images))
    duplicates = (
        (distance, a, b)
        for a, b, distance in find_near_duplicates(thumbnails, thumbnails)
        if a != b
    )
    return sorted([*duplicates, *_link_neighbors(images, thumbnails)])


def _link_neighbors(images: Sequence[Path], thumbnails: Array) -> Iterator[Link]:
    """Link consecutive images of a series: names that differ only in their last number."""
    series = defaultdict(list)
    for index, image in enumerate(images):
        name = _AUGMENTED_SUFFIX.sub("", image.stem.casefold())
        numbered = re.fullmatch(r"(.*?)(?<!\d)(\d{1,18})(\D*)", name)
        prefix, number, suffix = numbered.groups() if numbered else (name, "0", "")
        series[image.parent, prefix, suffix].append(
            (int(number), index, name != image.stem.casefold())
        )
    steps_by_pattern = defaultdict(list)  # Pools the steps of cam1_*, cam2_* and so on.
    for (directory, prefix, _), members in series.items():
        pattern = re.sub(r"\d+", "", f"{directory.name.casefold()}/{prefix}")
        for (number, a, is_augmented), (next_number, b, _) in pairwise(sorted(members)):
            if is_augmented and number == next_number:
                distance = 0.0
            else:
                distance = compute_thumbnail_distance(thumbnails[a], thumbnails[b])
            steps_by_pattern[pattern].append((distance, a, b))
    for pattern, steps in steps_by_pattern.items():
        median_distance = median([distance for distance, _, _ in steps if distance] or [0])
        is_video = _VIDEO_WORDS.search(pattern) or median_distance <= MAX_VIDEO_STEP_DISTANCE
        yield from (step for step in steps if is_video or step[0] <= MAX_SAME_VIEW_DISTANCE)


def _merge_groups(count: int, links: Sequence[Link], max_group_size: int) -> list[list[int]]:
    sets = DisjointSet(range(count))
    for _, a, b in links:
        if sets.subset_size(a) + sets.subset_size(b) <= max_group_size:
            sets.merge(a, b)
    return [sorted(group) for group in sets.subsets()]


def _assign_groups(
    annotations: Sequence[ImageAnnotation],
    groups: list[list[int]],
    target_counts: Mapping[str, int],
    seed: int,
) -> dict[str, list[int]]:
    def count_classes(indices: Sequence[int]) -> Counter[str]:
        names = (name for index in indices for name in annotations[index].target_names)
        return Counter(map(get_class_key, names))

    def hash_group(group: list[int]) -> int:
        # Hash the name, so that every machine and every rank computes the same split.
        name = os.fsencode(annotations[group[0]].image_path.stem)
        return zlib.crc32(name) * (2 * seed * 0x9E3779B1 + 1) % 2**32

    splits: dict[str, list[int]] = {name: [] for name in ("train", *target_counts)}
    train_counts = count_classes(range(len(annotations)))
    needs_boxes = set(target_counts) if train_counts else set()
    for group in sorted(groups, key=hash_group):
        group_counts = count_classes(group)
        # Train needs each class.
        keeps_classes = all(train_counts[name] > count for name, count in group_counts.items())
        name = "train"
        for candidate, target_count in target_counts.items() if keeps_classes else ():
            free_count = target_count - len(splits[candidate])
            # A split of background images alone cannot be evaluated.
            is_reserved = candidate in needs_boxes and not group_counts and len(group) >= free_count
            if len(group) / 2 <= free_count and not is_reserved:
                name = candidate
                break
        splits[name] += group
        if name != "train" and group_counts:
            train_counts -= group_counts
            needs_boxes.discard(name)
    return splits
