"""`mmship doctor`: checks the installed packages, and suggests fixes."""

__lazy_modules__ = ["mmship.inference.openvino_backend"]

import platform
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module, metadata

import mmship
from mmship.compat.versions import MMCV_REQUIREMENT, MMCVVersionError
from mmship.inference.openvino_backend import load_openvino

PACKAGES = {
    "torch": "torch",
    "torchvision": "torchvision",
    "numpy": "numpy",
    "cv2": "opencv-python",
    "av": "av",
    "numba": "numba",
    "onnxscript": "onnxscript",
    "mmengine": "mmengine",
    "mmcv": MMCV_REQUIREMENT,
    "mmdet": "mmdet",
}
_REINSTALL = "pip install --force-reinstall --no-deps"


@dataclass(frozen=True, slots=True)
class CheckResult:
    name: str
    detail: str
    fix: str | None = None  # Set only if the check failed.

    def as_dict(self) -> dict[str, str | None]:
        """Return one entry of `findings` in the output of `doctor --json`."""
        return {"name": self.name, "detail": self.detail, "fix": self.fix}


def doctor() -> list[CheckResult]:
    """Import and try each dependency."""
    return [
        CheckResult("python", f"{platform.python_version()} at {sys.executable}"),
        CheckResult("mmship", mmship.__version__),
        *(
            _run_check(name, _make_version_probe(name), f"{_REINSTALL} {PACKAGES[name]}")
            for name in PACKAGES
        ),
        _run_check("openvino", lambda: load_openvino().__version__, f"{_REINSTALL} openvino"),
        _run_check(
            "opencv builds", _check_opencv_builds, "pip uninstall all, then install opencv-python"
        ),
        _run_check("mmcv ops", _check_ops, f"{_REINSTALL} torch torchvision {MMCV_REQUIREMENT}"),
        _run_check(
            "stock tools", _check_start_file, "pip install . (in mmship's source directory)"
        ),
        _run_check("device", _describe_device, f"{_REINSTALL} torch"),
    ]


def _run_check(name: str, probe: Callable[[], str], fix: str) -> CheckResult:
    try:
        return CheckResult(name, probe())
    except MMCVVersionError as error:
        if name != "mmdet":  # Report the cause once.
            return CheckResult(name, "not checked: mmdet does not import")
        return CheckResult(name, str(error).partition(";")[0], error.fix)
    except Exception as error:  # A broken install can raise anything.
        return CheckResult(name, f"{type(error).__name__}: {error}", fix)


def _make_version_probe(module: str) -> Callable[[], str]:
    return lambda: str(import_module(module).__version__)


def _check_opencv_builds() -> str:
    names = {package.name for package in metadata.distributions()}
    builds = sorted(name for name in names if name.startswith("opencv") and "python" in name)
    if len({metadata.version(name) for name in builds}) > 1:
        raise RuntimeError(f"{' and '.join(builds)} overwrite each other's files")
    return ", ".join(builds)


def _check_ops() -> str:
    boxes = import_module("torch").tensor([[0.0, 0, 10, 10], [1, 1, 10, 10]])
    _, kept = import_module("mmcv.ops").nms(boxes, boxes[:, 0], 0.5)
    if kept.tolist() != [1]:
        raise RuntimeError(f"NMS kept {kept.tolist()}, expected [1]")
    portable = "PORTABLE" in vars(import_module("mmcv._ext"))
    return "portable (NMS, RoIAlign, focal loss)" if portable else "compiled"


def _check_start_file() -> str:
    probe = "import sys; sys.exit('mmship.compat' not in sys.modules)"
    if subprocess.run([sys.executable, "-c", probe], check=False).returncode:
        raise RuntimeError("mmship.start does not run when Python starts")
    return f"patched at start-up, in {import_module('mmdet').__path__[0]}/.mim/tools"


def _describe_device() -> str:
    torch = import_module("torch")
    device_type = "cuda" if torch.cuda.is_available() else "cpu"
    name = (
        torch.cuda.get_device_name()
        if device_type == "cuda"
        else f"{torch.get_num_threads()} threads"
    )
    bf16 = import_module("mmship.engine.optimizers").has_bf16(device_type)
    return f"{device_type} ({name}), trains in {'bfloat16' if bf16 else 'float32'}"
