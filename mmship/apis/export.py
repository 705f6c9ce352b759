"""`mmship export`: export to ONNX or OpenVINO IR."""

__lazy_modules__ = [
    "mmship.deploy.export",
    "mmship.deploy.exportable_model",
    "mmship.deploy.model_loader",
]

import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mmship.deploy.export import verify_export, write_onnx, write_openvino
from mmship.deploy.exportable_model import ExportableDetector
from mmship.deploy.model_loader import load_model
from mmship.inference.bundled_weights import resolve_weights_path
from mmship.structures.bbox import Size
from mmship.utils.constants import BUNDLED_WEIGHTS_NAME, EXPORT_FORMATS
from mmship.utils.errors import InputError
from mmship.utils.fileio import PathLike, write_atomically
from mmship.utils.output_directory import (
    check_replaceable,
    create_output_directory,
    lock_output_directories,
)
from mmship.utils.validation import check_input_size

OUTPUT_FILES = {"onnx": ("model.onnx",), "openvino": ("model.bin", "model.xml")}


@dataclass(frozen=True, slots=True)
class ExportReport:
    path: Path
    box_error: float  # The maximum difference from the checkpoint's output, in pixels.
    score_error: float


@lock_output_directories
def export(
    weights: PathLike = BUNDLED_WEIGHTS_NAME,
    out: PathLike | None = None,
    *,
    format: str = "onnx",
    size: Size | None = None,
    config: PathLike | None = None,
    overwrite: bool = False,
) -> ExportReport:
    """Write `model.onnx` or `model.xml`, after verifying it against `weights`."""
    check_input_size(size)
    if format not in EXPORT_FORMATS:
        raise InputError(f"format {format!r}: expected one of {', '.join(EXPORT_FORMATS)}")
    path, names = resolve_weights_path(weights), OUTPUT_FILES[format]
    check_replaceable([Path(out, name) for name in names if out], [path], overwrite)
    network = ExportableDetector(load_model(path, config, size))
    with TemporaryDirectory() as staging_directory:
        write_onnx(network, path, Path(staging_directory, "model.onnx"))
        if format == "openvino":
            write_openvino(
                Path(staging_directory, "model.onnx"), Path(staging_directory, "model.xml")
            )
        errors = verify_export(network, path, Path(staging_directory, names[-1]))
        output_directory = create_output_directory(
            out, "export", names, overwrite=overwrite, inputs=[path]
        )
        with ExitStack() as stack:  # Replace model.bin and model.xml only together.
            for name in names:
                temporary_path = stack.enter_context(write_atomically(output_directory / name))
                shutil.copyfile(Path(staging_directory, name), temporary_path)
    return ExportReport(output_directory / names[-1], **errors)
