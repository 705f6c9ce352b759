"""Time reading a synthetic dataset with two boxes per image, in each format."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from mmship.annotations.loader import open_dataset
from mmship.annotations.sample import ImageAnnotation
from mmship.annotations.writer import write_dataset
from mmship.io.image import write_image
from mmship.utils.constants import LABEL_FORMATS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="+", type=int)
    for count in parser.parse_args().counts:
        for label_format in LABEL_FORMATS:
            with TemporaryDirectory() as temporary_directory:
                write_synthetic_dataset(Path(temporary_directory), count, label_format)
                start = time.perf_counter()
                annotations = open_dataset(Path(temporary_directory, label_format)).read("val")
                seconds = time.perf_counter() - start
                print(f"{label_format}: {len(annotations)} images in {seconds:.1f} s")


def write_synthetic_dataset(directory: Path, count: int, label_format: str) -> None:
    write_image(source_image := directory / "image.jpg", np.zeros((48, 64, 3), np.uint8))
    labels = (64, 48), np.array([[1.0, 2, 30, 40]] * 2), ("tug",) * 2, np.zeros(2, bool)
    annotations = []
    for index in range(count):
        (image := directory / f"{index}.jpg").symlink_to(source_image)
        annotations.append(ImageAnnotation(image, image, *labels))
    write_dataset(directory / label_format, {"val": annotations}, ["tug"], label_format)


if __name__ == "__main__":
    main()
