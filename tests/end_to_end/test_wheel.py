import shutil
import sys
import sysconfig
import venv
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder


def test_wheel_works_outside_checkout(run_python, repository_root, dataset_directory, tmp_path):
    (wheel,) = WheelBuilder(str(repository_root)).build(
        directory=str(tmp_path), versions=["standard"]
    )
    assert Path(wheel).stat().st_size < 10_000_000
    venv.create("env")
    python_path = tmp_path / "env/bin/python"
    run_python("-m", "pip", "--python", python_path, "install", "--no-deps", "--no-index", wheel)
    # Reuse the dependencies. Python skips the .pth and .start files of a directory added this way.
    (site,) = Path("env/lib").glob(f"python{sys.version_info[0]}.*/site-packages")
    dependency_directory = Path(sysconfig.get_path("purelib"))
    (site / "dependencies.pth").write_text(str(dependency_directory))
    for hook in dependency_directory.glob(
        "distutils-precedence.*"
    ):  # How setuptools supplies distutils.
        shutil.copy(hook, site)

    probe = "import sys; print(sys.modules['mmship'].__file__)"
    assert str(site) in run_python("-c", probe, executable=python_path)
    options = ["--model", "paper-quarter", "--epochs", "1", "--size", "64x64", "--out", "run"]
    run_python("train", dataset_directory, *options, executable=tmp_path / "env/bin/mmship")
    assert Path("run/best.pth").exists()
    run_python(
        "detect",
        dataset_directory / "val",
        "--out",
        "detections",
        executable=tmp_path / "env/bin/mmship",
    )
    launchers = {path.name for path in (site / "mmship/.mim/tools").glob("*.*")}
    assert launchers == {"benchmark.py", "dist_train.sh", "test.py", "train.py"}
