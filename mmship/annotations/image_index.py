"""Finds the image that a label file or a list names, whatever machine wrote the path."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from mmship.annotations.base import find_closest_path, infer_split_name
from mmship.io.image import IMAGE_EXTENSIONS, is_image
from mmship.utils.errors import InputError


class ImageIndex:
    """The images among `files`, by case-insensitive stem."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._images: dict[str, list[Path]] = defaultdict(list)
        for path in filter(is_image, files):
            self._images[path.stem.casefold()].append(path)

    def find_image(self, file_name: str, label_file: Path, split: str) -> Path:
        """Return the image for `file_name`, which may be a path or lack its extension.

        Of several with that stem, prefer the longest common path suffix, then a directory of
        `split`, then the closest to `label_file`.
        """
        parts = file_name.replace("\\", "/").casefold().split("/")
        stems = [parts[-1], parts[-1].rpartition(".")[0]]
        if parts[-1].endswith(IMAGE_EXTENSIONS):
            stems.reverse()
        candidates = self._images.get(stems[0]) or self._images.get(stems[1])
        if not candidates:
            raise InputError(f"{label_file}: cannot find the image {file_name[:200]!r}")
        if len(candidates) == 1:
            return candidates[0]

        def rank_candidate(path: Path) -> tuple[int, bool]:
            pairs = zip(reversed(path.parts), reversed(parts), strict=False)
            suffix_length = [*(a.casefold() == b for a, b in pairs), False].index(False)
            return suffix_length, infer_split_name(path.parent, Path(path.anchor)) == split

        best_rank = max(map(rank_candidate, candidates))
        candidates = [path for path in candidates if rank_candidate(path) == best_rank]
        return find_closest_path(candidates, label_file, label_file.parent.parts)
