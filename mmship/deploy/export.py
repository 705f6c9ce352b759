"""Export to ONNX and OpenVINO IR, and verification against the source model."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmship.deploy.exportable_model import ExportableDetector
from mmship.inference.metadata import METADATA_KEY
from mmship.inference.openvino_backend import OpenVINOBackend, load_openvino
from mmship.inference.preprocess import round_up_to_stride
from mmship.synthetic.scenes import render_scene
from mmship.utils.constants import MAX_INPUT_SIDE_PIXELS, MAX_STRIDE_PIXELS
from mmship.utils.errors import InputError, NotDeployableError

MAX_BOX_ERROR_RATIO = 0.002  # A fraction of the input's long side, plus that of the coordinate.
MAX_SCORE_ERROR = 0.002


def trace_onnx_program(
    network: ExportableDetector, checkpoint_path: Path, optimize: bool = True
) -> Any:
    """Trace with a dynamic batch size, and dynamic sides in multiples of the largest stride."""
    rows, columns = (
        MAX_STRIDE_PIXELS
        * torch.export.Dim(name, min=2, max=MAX_INPUT_SIDE_PIXELS // MAX_STRIDE_PIXELS)
        for name in ("rows", "columns")
    )
    example = torch.zeros(2, 5 * MAX_STRIDE_PIXELS, 7 * MAX_STRIDE_PIXELS, 3, dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network,
                (example,),
                dynamic_shapes=({0: torch.export.Dim("batch"), 1: rows, 2: columns},),
                input_names=["images"],
                output_names=["boxes", "scores"],
                optimize=optimize,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0][:200]
        raise NotDeployableError(f"{checkpoint_path}: ONNX export failed: {cause}") from error
    assert program
    # Torch records each node's source file, which would leak local paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.metadata_props[METADATA_KEY] = network.metadata.to_json()
    return program


def write_onnx(network: ExportableDetector, checkpoint_path: Path, path: Path) -> None:
    path.write_bytes(trace_onnx_program(network, checkpoint_path).model_proto.SerializeToString())


def write_openvino(onnx_path: Path, path: Path) -> None:
    """Write the IR to `path`, and its weights with the extension `.bin`."""
    load_openvino().save_model(OpenVINOBackend(onnx_path).model, path, compress_to_fp16=False)


@torch.inference_mode()
def verify_export(
    network: ExportableDetector, checkpoint_path: Path, path: Path
) -> dict[str, float]:
    """Return the maximum box (pixels) and score errors of an export, at batch sizes 1 and 3."""
    rng = np.random.default_rng(0)
    batches = [
        np.stack([render_scene(size, rng)[0] for _ in range(batch_size)])
        for batch_size, size in (
            (1, round_up_to_stride(network.metadata.preprocessor.size)),
            (3, (288, 192)),
        )
    ]
    try:
        backend = OpenVINOBackend(path, force_float32=True)
        outputs = [backend.infer([images]) for images in batches]
    except InputError as error:
        raise NotDeployableError(f"{checkpoint_path}: OpenVINO cannot run the export") from error
    errors = {"box_error": 0.0, "score_error": 0.0}
    for images, (boxes, scores) in zip(batches, outputs, strict=True):
        expected_boxes, expected_scores = (t.numpy() for t in network(torch.from_numpy(images)))
        if not (
            np.allclose(
                boxes,
                expected_boxes,
                MAX_BOX_ERROR_RATIO,
                MAX_BOX_ERROR_RATIO * max(images.shape[1:3]),
            )
            and np.allclose(scores, expected_scores, 0, MAX_SCORE_ERROR)
        ):
            raise NotDeployableError(
                f"{checkpoint_path}: the export's output differs at batch size {len(images)}"
            )
        differences = boxes - expected_boxes, scores - expected_scores
        for name, difference in zip(errors, differences, strict=True):
            errors[name] = max(errors[name], float(np.abs(difference).max()))
    return errors
