"""Writes a dataset in VOC, COCO or YOLO format."""

import json
import shutil
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

import yaml

from mmship.annotations.coco import build_coco_json
from mmship.annotations.sample import ImageAnnotation
from mmship.annotations.voc import format_voc_xml
from mmship.annotations.yolo_rows import IGNORE_EXTENSION, format_yolo_rows
from mmship.utils.fileio import wrap_write_errors
from mmship.utils.logging import create_progress_bar


def write_dataset(
    directory: Path,
    splits: Mapping[str, Sequence[ImageAnnotation]],
    classes: Sequence[str],
    label_format: str,
) -> None:
    """Copy the images byte for byte and write the labels, in the format's standard layout."""

    def write_file(name: str, content: str | Path) -> None:
        with wrap_write_errors(path := directory / name):
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copyfile(content, path)
            else:
                path.write_text(content, encoding="utf-8", errors="surrogateescape")

    used_stems = {"classes"}  # Its label file would be read as the class list.
    for split, annotations in splits.items():
        annotations_by_name = {
            _make_unique_name(annotation.image_path, used_stems): annotation
            for annotation in annotations
        }
        for name, annotation in create_progress_bar(
            annotations_by_name.items(), f"writing {split}"
        ):
            stem = Path(name).stem
            image_directory = "JPEGImages" if label_format == "voc" else f"images/{split}"
            write_file(f"{image_directory}/{name}", annotation.image_path)
            size, difficult = annotation.size, annotation.difficult
            if label_format == "voc":
                text = format_voc_xml(
                    name, size, annotation.class_names, annotation.boxes, difficult
                )
                write_file(f"Annotations/{stem}.xml", text)
            elif label_format == "yolo":
                gt = annotation.get_ground_truth(classes)
                write_file(f"labels/{split}/{stem}.txt", format_yolo_rows(gt[~difficult], size))
                if text := format_yolo_rows(gt[difficult], size):
                    write_file(f"labels/{split}/{stem}{IGNORE_EXTENSION}", text)
        if label_format == "voc":
            write_file(
                f"ImageSets/Main/{split}.txt",
                "".join(f"{Path(name).stem}\n" for name in annotations_by_name),
            )
        elif label_format == "coco":
            write_file(
                f"annotations/instances_{split}.json",
                json.dumps(build_coco_json(annotations_by_name, classes)),
            )
    if label_format == "yolo":
        content = {**{split: f"images/{split}" for split in splits}, "names": list(classes)}
        write_file("data.yaml", yaml.safe_dump(content, allow_unicode=True, sort_keys=False))


def _make_unique_name(image: Path, used_stems: set[str]) -> str:
    """Return a unique file name, because labels are matched by name. It updates `used_stems`."""
    stem = " ".join(image.stem.replace("\\", " ").split()) or "photo"  # Valid in a list file.
    if stem.casefold() in used_stems:
        stem = f"{image.parent.name}-{stem}".strip("-. ")
    numbered = (f"{stem}-{number}" for number in count(len(used_stems)))
    while stem.casefold() in used_stems:
        stem = next(numbered)
    used_stems.add(stem.casefold())
    return stem + image.suffix
