import json
import runpy
import shutil
from pathlib import Path

import onnx
import pytest
import torch

import mmship
from mmship import InputError
from mmship.deploy.export import verify_export, write_openvino
from mmship.deploy.exportable_model import ExportableDetector
from mmship.deploy.model_loader import load_model
from mmship.inference.model_cache import get_cache_directory
from mmship.utils.errors import NotDeployableError


@pytest.fixture(scope="module")
def export_path(trained_run_directory, tmp_path_factory):
    return mmship.export(trained_run_directory / "best.pth", tmp_path_factory.mktemp("export")).path


def test_export_ap_matches_checkpoint(dataset_directory, trained_run_directory, export_path):
    onnx.checker.check_model(export_path)
    assert b"site-packages" not in export_path.read_bytes()
    write_openvino(export_path, Path("model.xml"))
    expected = json.loads((trained_run_directory / "metrics.json").read_text())["ap50"]
    for weights in (export_path, "model.xml"):
        # On seven images, one box that moves across the threshold is worth a point or two.
        assert mmship.evaluate(dataset_directory, weights).scores.ap50 == pytest.approx(
            expected, abs=3
        )


def test_verify_export_rejects_different_weights(trained_run_directory, export_path):
    network = ExportableDetector(load_model(trained_run_directory / "best.pth"))
    assert (
        verify_export(network, trained_run_directory / "best.pth", export_path)["box_error"] < 0.01
    )
    network.model.bbox_head.outputs[0].bias.data += 0.1
    with pytest.raises(NotDeployableError, match="differs"):
        verify_export(network, trained_run_directory / "best.pth", export_path)


def test_converted_checkpoint_is_cached(run_python, trained_run_directory):
    assert mmship.Detector(trained_run_directory / "best.pth", device="cpu").backend == "openvino"
    assert list(get_cache_directory().glob("converted-*"))
    shutil.copy(trained_run_directory / "best.pth", "renamed.pth")
    probe = "import mmship, sys; mmship.Detector('renamed.pth', device='cpu'); print(*sys.modules)"
    assert "torch" not in run_python("-c", probe).split()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"format": 2', b'"format": 3', "upgrade mmship"),
        (b'"max_ships": 100', b'"max_ships": "a"', "invalid export metadata"),
        (b"\x06mmship", b"\x06others", "create it with mmship export"),
        (b"Conv", b"", "corrupt"),
    ],
)
def test_invalid_export_error_names_cause(export_path, old, new, cause):
    Path("bad.onnx").write_bytes(export_path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=f"bad.onnx: .*{cause}"):
        mmship.Detector("bad.onnx")


def test_two_stage_export_fails_without_output(run_cli, repository_root):
    code, _, error = run_cli("export", repository_root / "tests/stored/torch-2.1-faster-rcnn.pth")
    assert code == 2 and "two stages" in error and not list(Path().iterdir())


def test_bench_times_each_backend(run_cli):
    options = ["--size", "128x64", "--seconds", "0.05", "--device", "cpu", "--out", "out"]
    assert run_cli("bench", *options)[0] == 0
    timings = json.loads(Path("out/bench.json").read_text())["timings"]
    assert [timing["backend"] for timing in timings] == ["openvino", "torch"]
    assert all(0 < timing["median_ms"] <= timing["p90_ms"] for timing in timings)


def test_bundle_writes_self_contained_float16_files(
    repository_root, trained_run_directory, tmp_path, monkeypatch
):
    source = trained_run_directory / "epoch_20.pth"
    monkeypatch.setattr("sys.argv", ["bundle.py", str(source), "--name", "types", "--out", "out"])
    runpy.run_path(str(repository_root / "tools/bundle.py"), run_name="__main__")
    checkpoint = torch.load("out/types.pth", weights_only=True)
    assert checkpoint.keys() == {"meta", "state_dict"}
    for name, tensor in torch.load(source)["state_dict"].items():
        expected = tensor.half() if tensor.ndim == 4 else tensor
        torch.testing.assert_close(checkpoint["state_dict"][name], expected, rtol=0, atol=0)
    initializers = onnx.load("out/types.onnx").graph.initializer
    assert {item.data_type for item in initializers if len(item.dims) == 4} == {
        onnx.TensorProto.FLOAT16
    }
    for path in sorted(Path("out").iterdir()):
        assert str(tmp_path.parent).encode() not in path.read_bytes()
    Path("out/types.pth").unlink()
    assert mmship.Detector("out/types.onnx").classes == ("cargo", "ferry", "sailboat")
