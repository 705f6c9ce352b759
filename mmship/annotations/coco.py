"""COCO format: one JSON file per split, with boxes as x, y, width and height in pixels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mmship.annotations.base import SPLIT_NAMES, AnnotationReader, FilePair, infer_label_file_split
from mmship.annotations.image_index import ImageIndex
from mmship.annotations.issues import (
    DatasetIssue,
    IssueHandler,
    create_issue,
    raise_issue,
    warn_once,
)
from mmship.annotations.parsing import (
    is_flag_set,
    parse_numbers,
    polygon_to_bbox,
    read_json,
    rotate_bbox,
)
from mmship.annotations.sample import ImageAnnotation, ImageAnnotationBuilder, normalize_class_name
from mmship.utils.errors import InputError
from mmship.utils.fileio import read_bytes

MAX_JSON_MB = 1024

type Record = dict[str, Any]


def find_coco_files(json_files: Sequence[Path]) -> list[Path]:
    """Return the COCO files, and the files named like them for another split.

    The latter fail when they are read, where skipping them would lose a split silently.
    """

    def get_name_pattern(path: Path) -> tuple[str, ...]:
        words = re.split("([a-z]+)", path.name.lower())
        return tuple("*" if word in SPLIT_NAMES else word for word in words)

    coco_files = set(filter(_is_coco, json_files))
    patterns = {get_name_pattern(path) for path in coco_files}
    return [path for path in json_files if get_name_pattern(path) in patterns]


def _is_coco(path: Path) -> bool:
    """Return whether a JSON file has COCO's keys. It may still be truncated or invalid."""
    if re.match(r"(captions|image_info|panoptic|person_keypoints|stuff)_", path.name):
        return False  # COCO's other tasks.
    return bool(re.search(rb'"(annotations|images)"\s*:\s*\[', read_bytes(path, MAX_JSON_MB)))


class CocoReader(AnnotationReader):
    """The split comes from a file's name, or else its directory. Images are matched by name."""

    FORMAT = "coco"

    def __init__(
        self,
        root: Path,
        files: Sequence[Path],
        label_files: Sequence[Path],
        on_issue: IssueHandler = raise_issue,
    ) -> None:
        super().__init__(root, on_issue)
        self._images = ImageIndex(files)
        self._files: dict[str, list[Path]] = defaultdict(list)
        for path in label_files:
            self._files[infer_label_file_split(path, root) or "train"].append(path)
        self._records: dict[FilePair, tuple[Record, list[Record]]] = {}
        self._category_names: dict[Path, dict[str, str]] = {}

    def _get_split_names(self) -> Iterable[str]:
        return self._files

    def _list_pairs(self, split: str) -> list[FilePair]:
        label_files: dict[Path, Path] = {}
        for path in self._files[split]:
            try:
                for image in self._load_label_file(path, split):
                    if label_files.setdefault(image, path) != path:
                        raise ValueError(
                            f"labels {image} as {label_files[image]} does; give one of the files"
                        )
            except InputError as error:
                self._on_issue(DatasetIssue("broken", path, str(error)))
            except ValueError as error:
                self._on_issue(create_issue("broken", path, error))
        return list(label_files.items())

    def _load_label_file(self, path: Path, split: str) -> list[Path]:
        images, annotations, categories = _read_lists(path)
        names = {
            key: normalize_class_name(str(category.get("name") or ""))
            for key, category in _index_by_id(categories).items()
        }
        self._category_names[path] = names
        self.listed_classes = list(
            dict.fromkeys([*self.listed_classes, *filter(None, names.values())])
        )
        records_by_image: dict[str, list[Record]] = {key: [] for key in _index_by_id(images)}
        for record in annotations:
            if (key := str(record.get("image_id"))) in records_by_image:
                records_by_image[key].append(record)
            else:
                cause = f"no image has the id {key}"
                self._on_issue(create_issue("unpaired", path, cause, _format_location(record)))
        if count := sum(_parse_flags(record) == (False, True) for record in annotations):
            warn_once(
                path.absolute(),
                f"{path}: {count} annotation(s) have `ignore` without `iscrowd`. Training skips "
                "them, but evaluation counts them, as pycocotools does",
            )
        image_paths = []
        for image in images:
            try:
                image_path = self._images.find_image(str(image.get("file_name")), path, split)
                if (image_path, path) in self._records:
                    raise InputError(f"{path}: lists {image_path} twice")
            except InputError as error:
                self._on_issue(DatasetIssue("unpaired", path, str(error)))
            else:
                self._records[image_path, path] = image, records_by_image[str(image["id"])]
                image_paths.append(image_path)
        return image_paths

    def _read_annotation(self, image: Path, label_file: Path) -> ImageAnnotation:
        image_record, records = self._records.pop((image, label_file))
        width, height = parse_numbers([image_record.get(key) or 0 for key in ("width", "height")])
        builder = ImageAnnotationBuilder(image, (width, height))
        category_names = self._category_names[label_file]
        for record in records:
            try:
                if not (name := category_names.get(str(record.get("category_id")))):
                    raise ValueError(f"no named category has the id {record.get('category_id')}")
                is_crowd, has_ignore = _parse_flags(record)
                builder.add(name, _parse_box(record), is_crowd or has_ignore, not is_crowd)
            except ValueError as error:
                self._on_issue(create_issue("box", label_file, error, _format_location(record)))
        return builder.finish(label_file)


def _read_lists(path: Path) -> list[list[Record]]:
    content = read_json(path, MAX_JSON_MB)
    lists = []
    for key in ("images", "annotations", "categories"):
        records = content.get(key) if isinstance(content, dict) else None
        if not isinstance(records, list) or not all(isinstance(r, dict) for r in records):
            raise ValueError(f"not a COCO file: it has no list of {key}")
        lists.append(records)
    return lists


def _index_by_id(records: list[Record]) -> dict[str, Record]:
    records_by_id: dict[str, Record] = {}
    for record in records:
        if "id" not in record or records_by_id.setdefault(str(record["id"]), record) is not record:
            raise ValueError(f"missing or duplicate id: {str(record)[:100]}")
    return records_by_id


def _format_location(record: Record) -> str:
    return f", annotation {str(record.get('id'))[:40]}"


def _parse_flags(record: Record) -> tuple[bool, bool]:
    return is_flag_set(record.get("iscrowd")), is_flag_set(record.get("ignore"))


def _parse_box(record: Record) -> Sequence[float]:
    match record:
        case {"bbox": [_, _, _, _] as box}:
            x, y, width, height = parse_numbers(box)
            attributes = record.get("attributes")  # CVAT's `bbox` is the box before rotation.
            rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
            return rotate_bbox([x, y, x + width, y + height], parse_numbers([rotation or 0])[0])
        case {"segmentation": [[_, _, *_], *_] as polygons} if not record.get("bbox"):
            return polygon_to_bbox(
                [value for points in polygons for value in parse_numbers(points)]
            )
    raise ValueError("has neither a bbox of four numbers nor a polygon")


def build_coco_json(annotations: dict[str, ImageAnnotation], classes: Sequence[str]) -> Record:
    """Return the COCO content for annotations by file name. Ignored boxes get `iscrowd`."""
    images: list[Record] = []
    records: list[Record] = []
    for image_id, (name, annotation) in enumerate(annotations.items(), 1):
        width, height = annotation.size
        images.append({"id": image_id, "file_name": name, "width": width, "height": height})
        gt = annotation.get_ground_truth(classes)
        for index, (x1, y1, x2, y2) in enumerate(gt.boxes.tolist()):
            records.append(
                {
                    "id": len(records) + 1,
                    "image_id": image_id,
                    "category_id": int(gt.labels[index]) + 1,
                    "bbox": [round(value, 8) for value in (x1, y1, x2 - x1, y2 - y1)],
                    "area": round((x2 - x1) * (y2 - y1), 8),
                    "iscrowd": int(gt.difficult[index]),
                }
                | ({"ignore": 1} if index in annotation.scored_ignored_indices else {})
            )
    categories = [{"id": index, "name": name} for index, name in enumerate(classes, 1)]
    return {"info": {}, "images": images, "annotations": records, "categories": categories}
