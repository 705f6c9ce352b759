from pathlib import Path

import numpy as np
import pytest

from mmship import Detector
from mmship.apis.compare.model_entry import resolve_model_paths
from mmship.inference.bundled_weights import (
    BUNDLED_CHECKPOINT_PATH,
    BUNDLED_CHECKPOINTS,
    resolve_weights_path,
)
from mmship.synthetic.scenes import render_scene

IMAGE = render_scene((192, 128), np.random.default_rng(0))[0]


@pytest.mark.parametrize("name", BUNDLED_CHECKPOINTS)
def test_bundled_onnx_matches_its_checkpoint(name):
    export, checkpoint = (Detector(name, backend=backend) for backend in ("openvino", "torch"))
    assert export.classes == checkpoint.classes
    # The tolerance allows for OpenVINO's bfloat16.
    np.testing.assert_allclose(export(IMAGE).scores[:3], checkpoint(IMAGE).scores[:3], atol=0.06)


def test_added_name_resolves_to_symlinked_files(monkeypatch):
    path = Path("types.pth").absolute()
    for extension in (".pth", ".onnx"):
        path.with_suffix(extension).symlink_to(BUNDLED_CHECKPOINT_PATH.with_suffix(extension))
    monkeypatch.setitem(BUNDLED_CHECKPOINTS, "added", path)
    monkeypatch.delattr("mmship.apis.detector._load_converted")
    assert len(Detector("added", device="cpu")(IMAGE).scores)
    assert resolve_model_paths(["added"]) == {"added": path}
    assert resolve_weights_path("./added") == resolve_weights_path(Path("added")) == Path("added")
