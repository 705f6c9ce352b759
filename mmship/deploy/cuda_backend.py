"""The CUDA backend: float16 inference, replayed as a CUDA graph."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from mmship.deploy.exportable_model import ExportableDetector
from mmship.inference.backend import BackendError
from mmship.models.dense_heads.base_ship_head import BaseShipHead
from mmship.structures.bbox import Array, get_box_sizes
from mmship.synthetic.scenes import render_scene
from mmship.utils.errors import NotDeployableError

MAX_STATIC_SHAPES = 8
CHECK_FRAME_SIZE = (960, 540)
CHECKED_BOX_COUNT = 20  # Only top-scoring boxes: those on the background are arbitrary.
MAX_SCORE_ERROR = 0.05
MAX_BOX_ERROR_PIXELS = 2.0
MAX_BOX_ERROR_RATIO = 0.02  # Of the box's long side, added to `MAX_BOX_ERROR_PIXELS`.
_CAPTURE_LOCK = threading.Lock()  # Torch allows one capture at a time per process.


@dataclass(frozen=True, slots=True)
class CapturedGraph:
    """`replay` reads `inputs` and overwrites `outputs`."""

    replay: Callable[[], None]
    inputs: Tensor
    outputs: Tensor


def capture_graph(function: Callable[[Tensor], Tensor], inputs: Tensor) -> CapturedGraph:
    with _CAPTURE_LOCK:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(inputs)  # cuDNN must choose its kernels before the capture.
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = function(inputs)
    return CapturedGraph(graph.replay, inputs, outputs)


class CudaGraphBackend:
    """A thread-safe `Backend`. It modifies `network`, which must be on the CPU, in place.

    A graph removes the kernel launch overhead, which dominates in a small network. Each graph
    holds memory, so shapes after the first `MAX_STATIC_SHAPES` run eagerly.

    Raises:
        BackendError: The output on a rendered frame differs from that of the float32 model, or
            a graph capture fails. A call with a new shape can raise it too.
    """

    def __init__(self, network: ExportableDetector, device: torch.device) -> None:
        if not isinstance(network.model.bbox_head, BaseShipHead):
            raise NotDeployableError("on a GPU, MMDetection's own heads need the torch backend")
        frame = render_scene(CHECK_FRAME_SIZE, np.random.default_rng(0))[0]
        images = network.metadata.preprocess(frame)[0][None]
        with torch.no_grad():
            expected_boxes, expected_scores = network(torch.from_numpy(images))
        self._network = fuse_bn_and_cast_fp16(network).to(device)
        self._device = network.mean.device  # With its index: the current device is per thread.
        self._graphs: dict[tuple[int, ...], CapturedGraph] = {}
        self._lock = threading.Lock()
        boxes, scores = self(images)
        _check_outputs(boxes[0], scores[0], expected_boxes[0].numpy(), expected_scores[0].numpy())

    # Not `inference_mode`: a capture creates generator state that other captures update in place.
    @torch.no_grad()
    def __call__(self, images: Array) -> tuple[Array, Array]:
        inputs = torch.from_numpy(np.require(images, None, ["C", "W"]))
        with self._lock, torch.cuda.device(self._device):
            if images.shape not in self._graphs and len(self._graphs) < MAX_STATIC_SHAPES:
                self._graphs[images.shape] = self._capture(images.shape)
            if graph := self._graphs.get(images.shape):
                graph.inputs.copy_(inputs)
                graph.replay()
                outputs = graph.outputs.cpu().numpy()
            else:
                outputs = self._run_network(inputs.to(self._device)).cpu().numpy()
        return outputs[..., :4], outputs[..., 4:]

    def _run_network(self, images: Tensor) -> Tensor:
        return torch.cat(self._network(images), dim=2)  # One tensor, for one device-to-host copy.

    def _capture(self, shape: tuple[int, ...]) -> CapturedGraph:
        try:
            # Capture on zeros, so that the self-check detects a graph that ignores its input.
            inputs = torch.zeros(shape, dtype=torch.uint8, device=self._device)
            return capture_graph(self._run_network, inputs)
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0][:200]
            raise BackendError(f"graph capture failed for input shape {shape}: {cause}") from error


def _check_outputs(
    boxes: Array, scores: Array, expected_boxes: Array, expected_scores: Array
) -> None:
    """Compare boxes (N, 4) and scores (N, classes) with the float32 model's. NaN fails."""
    score_error = np.abs(scores - expected_scores).max()
    indices = np.argsort(-expected_scores.max(axis=1))[:CHECKED_BOX_COUNT]
    box_errors = np.abs(boxes[indices] - expected_boxes[indices]).max(axis=1)
    long_sides = np.abs(get_box_sizes(expected_boxes[indices])).max(axis=1)
    box_limits = MAX_BOX_ERROR_PIXELS + MAX_BOX_ERROR_RATIO * long_sides
    if not (score_error <= MAX_SCORE_ERROR and (box_errors <= box_limits).all()):
        raise BackendError(
            f"its output differs from the float32 model's by {score_error:.3f} in score "
            f"and {box_errors.max():.1f} pixels"
        )


def fuse_bn_and_cast_fp16(network: ExportableDetector) -> ExportableDetector:
    """Fold each batch norm into its convolution, and cast the model to float16."""
    for layer in network.modules():
        is_conv_norm = isinstance(layer, ConvModule) and layer.order[:2] == ("conv", "norm")
        if (
            is_conv_norm
            and type(layer.norm) is nn.BatchNorm2d
            and isinstance(layer.conv, nn.Conv2d)
        ):
            layer.conv = fuse_conv_bn_eval(layer.conv, layer.norm)
            setattr(layer, str(layer.norm_name), nn.Identity())
    network.model.half().to(memory_format=torch.channels_last)
    return network
