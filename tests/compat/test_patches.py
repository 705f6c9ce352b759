import functools
import http.server
import os
import pickle
import threading
from pathlib import Path

import mmcv.utils
import numpy as np
import pytest
import torch
from mmcv.utils.ext_loader import check_ops_exist
from mmdet.apis import DetInferencer
from mmdet.models import SSDHead
from mmengine import Config
from mmengine.logging import HistoryBuffer
from mmengine.runner import runner
from mmengine.runner.checkpoint import _load_checkpoint
from mmengine.utils import get_installed_path, is_installed
from mmengine.utils.dl_utils import mmcv_full_available

import mmship
from mmship.inference.bundled_weights import BUNDLED_CHECKPOINT_PATH
from mmship.synthetic.scenes import render_scene


class PickledCall:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_package_lookup_resolves_ops_and_config_bases(tmp_path):
    assert check_ops_exist() and mmcv_full_available()
    assert {"PyTorch", "MMCV Compiler"} <= mmcv.utils.collect_env().keys()
    assert get_installed_path("mmcv-lite") == mmcv.__path__[0]
    (tmp_path / "a.py").write_text("_base_ = 'mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py'")
    assert Config.fromfile(tmp_path / "a.py").model.type == "FCOS"


def test_torch_2_1_checkpoint_loads(repository_root):
    checkpoint = _load_checkpoint(str(repository_root / "tests/stored/torch-2.1-faster-rcnn.pth"))
    assert checkpoint["message_hub"]["log_scalars"]["train/loss"].mean() > 0


def test_getattr_in_checkpoint_is_restricted():
    torch.save(PickledCall(getattr, HistoryBuffer, "__init__"), "bad.pth")
    with pytest.raises(pickle.UnpicklingError):
        _load_checkpoint("bad.pth")


def test_checkpoint_from_url_executes_no_code(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    torch.save(PickledCall(os.mkdir, str(tmp_path / "executed")), "bad.pth")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(pickle.UnpicklingError):
            _load_checkpoint(f"http://127.0.0.1:{server.server_port}/bad.pth")
    assert not (tmp_path / "executed").exists()


def test_failed_save_preserves_existing_checkpoint(monkeypatch):
    runner.save_checkpoint({"epoch": 1}, "a.pth")

    def write_until_disk_full(self, data, path):
        with open(path, "wb") as file:  # noqa: PTH123
            file.write(data[:10])
        raise OSError("No space left on device")

    monkeypatch.setattr("mmengine.fileio.LocalBackend.put", write_until_disk_full)
    with pytest.raises(OSError, match="No space"):
        runner.save_checkpoint({"epoch": 2}, "a.pth")
    assert torch.load("a.pth") == {"epoch": 1}


def test_components_load_lazily_and_yield_to_user_classes(run_python):
    script = """
import sys
import mmengine
from mmdet.registry import DATASETS, MODELS
MODELS.build(dict(type='ResNet', depth=18))
assert 'mmship.models' not in sys.modules

def register(registry, name):
    return registry.register_module(module=type(name, (), {}))

expected = {'MobileNetV4': register(MODELS, 'MobileNetV4')}
expected['VGG16'] = register(mmengine.MODELS, 'VGG16')
assert DATASETS.get('Missing') is None
expected['CompactNeck'] = register(MODELS, 'CompactNeck')
expected['CompactHead'] = register(mmengine.MODELS, 'CompactHead')

import mmship
assert mmship.Detector(backend='torch').classes == ('ship',)
assert {name: MODELS.get(name) for name in expected} == expected
try:
    register(MODELS, 'CompactNeck')
except KeyError:
    print(type(MODELS.build(dict(type='Darknet19', widen_factor=0.1))))
"""
    assert "mmship.models.backbones.darknet19.Darknet19" in run_python("-c", script)


def test_ssd_subclass_keeps_its_own_loss():
    head = SSDHead.__new__(SSDHead)
    torch.nn.Module.__init__(head)
    assert not hasattr(head, "loss_cls")
    head.loss_cls = loss = torch.nn.CrossEntropyLoss()
    assert head.loss_cls is loss


def test_base_resolves_in_package_with_another_distribution_name(tmp_path, monkeypatch):
    assert not is_installed("mmaction2")
    Path("mmseg/.mim/configs/_base_").mkdir(parents=True)
    Path("mmseg/__init__.py").touch()
    Path("mmseg/.mim/model-index.yml").write_text("Import: []")
    Path("mmseg/.mim/configs/_base_/runtime.py").write_text("value = 7")
    monkeypatch.syspath_prepend(tmp_path)
    Path("a.py").write_text("_base_ = 'mmseg::_base_/runtime.py'")
    assert Config.fromfile("a.py").value == 7


@pytest.mark.parametrize(
    "arguments", [dict(weights=str(BUNDLED_CHECKPOINT_PATH)), dict(model="mmship::bundled")]
)
def test_det_inferencer_opens_checkpoint_without_config(arguments):
    image = render_scene((192, 128), np.random.default_rng(0))[0]
    result = DetInferencer(**arguments, device="cpu")(image, return_vis=True)
    expected = mmship.Detector(device="cpu", backend="torch")(image)
    assert len(expected.boxes) and result["visualization"][0].shape == image.shape
    np.testing.assert_allclose(result["predictions"][0]["bboxes"], expected.boxes, atol=1e-3)


@pytest.mark.filterwarnings("ignore:Checkpoint is not loaded|weights is None|palette")
@pytest.mark.parametrize("name", ["compact", "seaships/compact.py"])
def test_det_inferencer_resolves_mmship_config(name):
    assert DetInferencer(f"mmship::{name}", device="cpu").model.bbox_head.num_classes == 6


def test_det_inferencer_rejects_unregistered_type_in_stored_config():
    checkpoint = torch.load(BUNDLED_CHECKPOINT_PATH)
    checkpoint["meta"]["mmship"]["config"]["model"] = dict(type="os.mkdir", path="executed")
    torch.save(checkpoint, "bad.pth")
    with pytest.raises(mmship.InputError, match=r"bad\.pth: .*os\.mkdir"):
        DetInferencer(weights="bad.pth", device="cpu")
    assert not Path("executed").exists()


def test_unsupported_mmcv_gets_one_fix(run_python, dataset_directory):
    script = f"""
import mmcv
mmcv.__version__ = '2.2.0'
import mmship
from mmship.cli.main import main
print('fixes:', [check.fix for check in mmship.doctor() if check.fix])
assert main(['train', {str(dataset_directory)!r}, '--weights', 'bundled', '--out', 'out']) == 1
"""
    output = run_python("-c", script)
    fix = "pip uninstall -y mmcv mmcv-lite && pip install mmcv-lite==2.1.0"
    assert f"fixes: [{fix!r}]" in output and not Path("out").exists()
    assert f"mmship: MMDetection does not support mmcv 2.2.0; run: {fix}" in output
