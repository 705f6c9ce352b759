"""Base class of the formats that have one label file per image, paired by file name."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import ClassVar

from mmship.annotations.base import (
    SPLIT_NAMES,
    AnnotationReader,
    FilePair,
    find_closest_path,
    get_directory_key,
    split_by_directory,
)
from mmship.annotations.issues import DatasetIssue, IssueHandler, create_issue, raise_issue
from mmship.annotations.sample import ImageAnnotation, ImageAnnotationBuilder
from mmship.io.image import IMAGE_EXTENSIONS, is_image
from mmship.utils.errors import InputError
from mmship.utils.fileio import read_lines


class PerImageReader(AnnotationReader):
    """Splits come from `ImageSets/Main/*.txt`, or else from train, val and test directories.

    An image without a label file is background if a list names it, and is skipped otherwise.
    """

    EXTENSION: ClassVar[str]

    def __init__(
        self, root: Path, files: Sequence[Path], on_issue: IssueHandler = raise_issue
    ) -> None:
        super().__init__(root, on_issue)
        self._images: dict[str, list[Path]] = defaultdict(list)
        self._label_files: dict[str, list[Path]] = defaultdict(list)
        self._list_files: dict[str, list[Path]] = defaultdict(list)
        for path in files:
            name, dot, extension = path.name.casefold().rpartition(".")
            if dot + extension in IMAGE_EXTENSIONS:
                self._images[name].append(path)
            elif dot + extension == self.EXTENSION:
                self._label_files[name].append(path)
            elif extension == "txt" and path.parent.name.lower() in ("main", "imagesets"):
                self._list_files[SPLIT_NAMES.get(name, name)].append(path)
        label_files = () if self._list_files else chain(*self._label_files.values())
        self._pairs_by_split = split_by_directory(self._pair_with_images(label_files), root)
        if self._pairs_by_split:
            self._report_unlabeled_images()

    def _report_unlabeled_images(self) -> None:
        stems = self._images.keys() - self._label_files.keys()
        pairs = [(image, image) for stem in stems for image in self._images[stem]]
        unlabeled_splits = split_by_directory(pairs, self.root).keys() - self._pairs_by_split.keys()
        for split in sorted(unlabeled_splits - {"train"}):  # Train is only the default.
            cause = f"skipped the {split} split: none of its images has a {self.EXTENSION} file"
            self._on_issue(create_issue("empty", self.root, cause, is_fatal=False))
        labeled_pairs = chain(*self._pairs_by_split.values())
        directories = {get_directory_key(image) for image, _ in labeled_pairs}
        self._warn_of_skipped_images(
            [image for image, _ in pairs if get_directory_key(image) in directories],
            f"have no {self.EXTENSION} file (one without objects marks background)",
        )

    @abstractmethod
    def _read_label_file(self, image: Path, label_file: Path) -> ImageAnnotation: ...

    def read_list(self, path: Path) -> list[ImageAnnotation]:
        """Return the annotations of the images that a list file names, one per line."""
        return self._read_pairs(self._read_list_file(path))

    def _get_split_names(self) -> Iterable[str]:
        return self._list_files or self._pairs_by_split

    def _list_pairs(self, split: str) -> list[FilePair]:
        if split in self._pairs_by_split:
            return self._pairs_by_split[split]
        pairs = [pair for path in self._list_files[split] for pair in self._read_list_file(path)]
        unmatched_stems = self._label_files.keys() - self._images.keys()
        self._report_unmatched_files(pairs, [self._label_files[key][0] for key in unmatched_stems])
        return pairs

    def _read_annotation(self, image: Path, label_file: Path) -> ImageAnnotation:
        if label_file is image:  # Labeling tools write no file for a background image.
            return ImageAnnotationBuilder(image).finish(image)
        return self._read_label_file(image, label_file)

    def _read_list_file(self, path: Path) -> Iterator[FilePair]:
        listed_files = {}
        for line_number, line in read_lines(path):
            # A line is a stem, a file name or a path.
            *directories, name = line.replace("\\", "/").split("/")
            name = name.casefold()
            if name not in self._label_files and name.endswith((*IMAGE_EXTENSIONS, self.EXTENSION)):
                name = name.rpartition(".")[0]
            if candidates := self._label_files.get(name) or self._images.get(name):
                file = find_closest_path(candidates, path, directories)
                listed_files[str(file)] = file
            else:
                cause = f"no {self.EXTENSION[1:].upper()} file for {line[:200]!r} in {self.root}"
                self._on_issue(create_issue("unpaired", path, cause, f", line {line_number}"))
        return self._pair_with_images(listed_files.values())

    def _pair_with_images(self, files: Iterable[Path]) -> Iterator[FilePair]:
        for file in files:
            candidates = self._images.get(file.stem.casefold())
            if not candidates:
                self._on_issue(
                    create_issue("unpaired", file, f"no image of that name in {self.root}")
                )
            elif len(candidates) == 1 or is_image(file):
                yield (file if is_image(file) else candidates[0]), file
            else:
                # Pascal VOC's segmentation masks have the same names as its images.
                images = [path for path in candidates if "segment" not in path.parent.name.lower()]
                try:
                    yield find_closest_path(images or candidates, file, file.parent.parts), file
                except InputError as error:
                    self._on_issue(DatasetIssue("unpaired", file, str(error)))
