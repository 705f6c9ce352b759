"""Write a trained checkpoint as bundled weights: a float16 checkpoint and a float16 ONNX file."""

import argparse
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import numpy_helper
from onnxscript import optimizer

from mmship.cli.options import parse_size
from mmship.config_tools.traversal import get_type_name
from mmship.deploy.export import trace_onnx_program, verify_export
from mmship.deploy.exportable_model import ExportableDetector
from mmship.deploy.model_loader import load_model
from mmship.engine.checkpoint import get_stored_config, read_checkpoint, write_checkpoint
from mmship.inference.bundled_weights import BUNDLED_CHECKPOINTS, WEIGHTS_DIRECTORY
from mmship.structures.bbox import Size
from mmship.utils.constants import BUNDLED_WEIGHTS_NAME
from mmship.utils.fileio import write_atomically


def write_float16_checkpoint(source: Path, path: Path, size: Size, max_zoom: float) -> None:
    """Keep only the weights, the class names and the inference config, which has no paths."""
    config, loaded = get_stored_config(read_checkpoint(source), source), load_model(source)
    for step in config["test_pipeline"]:
        if get_type_name(step) == "FitInput":
            step.update(scale=size, max_zoom=max_zoom)
    for parameter in loaded.model.parameters():
        if parameter.ndim > 1:  # Vectors are small, and variances need float32's range.
            parameter.data = parameter.data.half()
    config["test_dataloader"] = {"dataset": {"pipeline": config["test_pipeline"]}}
    # No scores: they were measured at the validation size.
    write_checkpoint(path, loaded.model, config, loaded.classes, {})


def write_float16_onnx(checkpoint_path: Path, path: Path) -> dict[str, float]:
    """Export a float16 checkpoint losslessly, and return the errors of `verify_export`."""
    network = ExportableDetector(load_model(checkpoint_path))
    # With batch norm folded into them, the kernels would no longer be exact in float16.
    program = trace_onnx_program(network, checkpoint_path, optimize=False)
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    del model.graph.value_info[:]
    for initializer in model.graph.initializer:
        name, values = initializer.name, numpy_helper.to_array(initializer)
        if values.dtype == np.float32 and values.ndim > 1:
            float16_values = values.astype(np.float16)
            if np.array_equal(values, float16_values):
                initializer.CopyFrom(numpy_helper.from_array(float16_values, f"{name}.half"))
                cast = onnx.helper.make_node(
                    "Cast", [initializer.name], [name], to=onnx.TensorProto.FLOAT
                )
                model.graph.node.insert(0, cast)
    path.write_bytes(model.SerializeToString())
    return verify_export(network, checkpoint_path, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a best.pth or an epoch_N.pth")
    parser.add_argument("--name", default=BUNDLED_WEIGHTS_NAME, help="the value of --weights")
    parser.add_argument("--size", type=parse_size, default=(960, 544), help="sets the input area")
    parser.add_argument("--max-zoom", type=float, default=1.0, help="the largest scale factor")
    parser.add_argument("--out", type=Path, default=WEIGHTS_DIRECTORY, metavar="DIRECTORY")
    args = parser.parse_args()
    file_name = BUNDLED_CHECKPOINTS.get(args.name, Path(f"{args.name}.pth")).name
    with TemporaryDirectory() as staging_directory:  # Replace nothing before the verification.
        checkpoint_path = Path(staging_directory, file_name)
        onnx_path = checkpoint_path.with_suffix(".onnx")
        write_float16_checkpoint(args.checkpoint, checkpoint_path, args.size, args.max_zoom)
        print(write_float16_onnx(checkpoint_path, onnx_path))
        for path in (checkpoint_path, onnx_path):
            with write_atomically(args.out / path.name) as temporary_path:
                shutil.copyfile(path, temporary_path)
            print(f"{args.out / path.name}: {path.stat().st_size} bytes")


if __name__ == "__main__":
    main()
