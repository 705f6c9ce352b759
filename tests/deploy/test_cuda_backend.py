from contextlib import nullcontext
from functools import cache, partial

import numpy as np
import pytest
import torch

from mmship import Detector
from mmship.deploy import cuda_backend
from mmship.deploy.cuda_backend import (
    MAX_STATIC_SHAPES,
    CapturedGraph,
    CudaGraphBackend,
    fuse_bn_and_cast_fp16,
)
from mmship.deploy.exportable_model import ExportableDetector
from mmship.deploy.model_loader import load_model
from mmship.inference.bundled_weights import BUNDLED_CHECKPOINT_PATH
from mmship.synthetic.scenes import render_scene
from mmship.utils.concurrency import map_in_threads

IMAGE = render_scene((192, 128), np.random.default_rng(1))[0]


@pytest.fixture(params=["compact", "paper"])
def weights(request, repository_root):
    return (
        BUNDLED_CHECKPOINT_PATH
        if request.param == "compact"
        else repository_root / "tests/stored/format-1.pth"
    )


@torch.inference_mode()
def assert_matches_float32(network, weights, widths):
    reference, rng = ExportableDetector(load_model(weights)), np.random.default_rng(0)
    for width in widths:
        images = render_scene((width, 96), rng)[0][None]
        (boxes, scores), (expected_boxes, expected_scores) = (
            network(images),
            reference(torch.tensor(images)),
        )
        np.testing.assert_allclose(boxes, expected_boxes, rtol=0.02, atol=2)
        np.testing.assert_allclose(scores, expected_scores, atol=0.02)


def test_fused_float16_matches_float32(weights):
    fused = fuse_bn_and_cast_fp16(ExportableDetector(load_model(weights)))
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in fused.modules())
    assert_matches_float32(lambda images: fused(torch.tensor(images)), weights, [160])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_graph_replay_and_eager_shapes_match_float32(weights):
    network = CudaGraphBackend(ExportableDetector(load_model(weights)), torch.device("cuda"))
    assert_matches_float32(
        network, weights, [*range(128, 128 + 32 * (MAX_STATIC_SHAPES + 1), 32), 128]
    )


def emulate_capture(function, inputs, corrupt=lambda outputs: None):
    outputs = function(inputs)
    return CapturedGraph(lambda: corrupt(outputs.copy_(function(inputs))), inputs, outputs)


def capture_stale_graph(function, inputs):
    return CapturedGraph(lambda: None, inputs, function(inputs))


def fail_capture(function, inputs):
    raise RuntimeError("operation not permitted when stream is capturing\nstack trace")


@pytest.fixture
def cuda_on_cpu(monkeypatch):
    """Run the CUDA backend on the CPU, with only the capture replaced."""
    monkeypatch.setattr("mmship.apis.detector.choose_device", lambda name: torch.device("cpu"))
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(cuda_backend, "CHECK_FRAME_SIZE", (256, 128))
    monkeypatch.setattr(cuda_backend, "capture_graph", emulate_capture)


@cache
def detect_with_torch():
    return Detector(backend="torch", min_score=0.01)(IMAGE)


def assert_fell_back_once(detector, results, caplog, cause):
    (message,) = [record.getMessage() for record in caplog.records if record.name == "mmship"]
    assert detector.backend == "torch" and cause in message and "\n" not in message
    expected = detect_with_torch()
    assert len(expected.boxes)
    for detections in results:
        np.testing.assert_array_equal(detections.boxes, expected.boxes)


@pytest.mark.parametrize(
    ("capture", "cause"),
    [
        (fail_capture, "graph capture failed"),
        (capture_stale_graph, "differs"),
        (partial(emulate_capture, corrupt=lambda outputs: outputs[..., :4].add_(9)), "differs"),
        (partial(emulate_capture, corrupt=lambda outputs: outputs[0, 0].fill_(np.nan)), "nan"),
    ],
)
def test_failed_self_check_falls_back_to_torch(cuda_on_cpu, monkeypatch, caplog, capture, cause):
    monkeypatch.setattr(cuda_backend, "capture_graph", capture)
    detector = Detector(backend="cuda", min_score=0.01)
    assert_fell_back_once(detector, [detector(IMAGE)], caplog, cause)


def test_failed_capture_of_new_shape_falls_back_to_torch(cuda_on_cpu, monkeypatch, caplog):
    detector = Detector(backend="cuda", min_score=0.01)
    assert detector.backend == "cuda"
    monkeypatch.setattr(cuda_backend, "capture_graph", fail_capture)
    results = list(map_in_threads(detector, [IMAGE] * 3))
    assert_fell_back_once(detector, results, caplog, "input shape (1, ")
