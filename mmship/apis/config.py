"""`mmship config`: a standalone MMDetection config for the user's data."""

__lazy_modules__ = ["mmship.config_tools.builder"]

from collections.abc import Iterable
from pathlib import Path

from mmship.annotations.loader import ConcatReader
from mmship.config_tools.builder import build_config, save_config
from mmship.structures.bbox import Size
from mmship.utils.constants import DEFAULT_MODEL
from mmship.utils.errors import InputError
from mmship.utils.fileio import PathLike, write_text
from mmship.utils.output_directory import check_replaceable, create_output_directory


def write_config(
    data: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    *,
    model: PathLike = DEFAULT_MODEL,
    backbone: PathLike | None = None,
    val_data: PathLike | None = None,
    train_split: str | None = None,
    labels: str | None = None,
    single_class: bool = False,
    epochs: int | None = None,
    size: Size | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Path:
    """Write a config with the classes, anchors and paths of `data`, and return its path.

    Args:
        model: A model name, or a config file to adapt.
        backbone: A local copy of the model's pretrained backbone, or "none" for random weights.
        val_data: The only validation dataset. No images are then held out of `data`.
        train_split: The split to train on, such as "trainval". The default is "train".
        labels: The annotation format, if a directory contains several: "voc", "coco" or "yolo".
        single_class: Map all classes to `ship`.
        size: A fixed input (width, height), which disables multi-scale training.
        lr: The peak learning rate. The default is the model's.
    """
    if out is not None:
        if Path(out).suffix != ".py":
            raise InputError(f"{out}: a config file must have the extension .py")
        check_replaceable([Path(out)], [Path(model)], overwrite)
    reader = ConcatReader(data, single_class, labels, val_data)
    config = build_config(
        reader,
        model,
        backbone=backbone,
        train_split=train_split or "train",
        epochs=epochs,
        size=size,
        batch_size=batch_size,
        lr=lr,
        seed=seed,
    )
    config.pop("base_schedule")  # Only `train --resume` reads it.
    output_directory = create_output_directory(Path(out).parent if out else None, "config", ())
    path = Path(out) if out else output_directory / "config.py"
    save_config(config, path)
    write_held_out_list(reader, path.with_suffix(".held-out.txt"))
    return path


def write_held_out_list(concat_reader: ConcatReader, path: Path) -> None:
    """Write the paths of the images held out of datasets that have no val split, if any."""
    if annotations := [
        annotation
        for reader in concat_reader.val_readers
        if reader.holds_out_val
        for annotation in reader.read("val", require_boxes=False)
    ]:
        write_text(
            path, "".join(f"{annotation.image_path.absolute()}\n" for annotation in annotations)
        )
