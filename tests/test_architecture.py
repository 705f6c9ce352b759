import ast
from importlib.util import find_spec

import mmship
from mmship.compat import PATCHES
from mmship.compat.registry import COMPONENT_PACKAGES

# A layer imports only from itself and those before it.
LAYERS = [
    "structures",
    "utils",
    "compat",
    "io",
    "annotations",
    "synthetic",
    "inference",
    "tracking",
    "analytics",
    "evaluation.functional",
    "evaluation.metrics",
    "visualization",
    "pipeline",
    "config_tools",
    "models",
    "datasets",
    "engine",
    "deploy",
    "apis",
    "cli",
]
TORCH_LAYERS = {"compat", "evaluation.metrics", "models", "datasets", "engine", "deploy", "apis"}
TORCH_PACKAGES = {"torch", "torchvision", "mmcv", "mmdet", "mmengine"}


def iter_imported_modules(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def get_layer(name_parts):
    """Return the layer of a module, given the parts of its name after `mmship`."""
    return ".".join(name_parts[: 2 if name_parts[0] == "evaluation" else 1])


def test_imports_follow_layer_order(repository_root):
    for path in (repository_root / "mmship").glob("*/**/*.py"):
        for module in iter_imported_modules(ast.walk(ast.parse(path.read_text()))):
            layer = get_layer(path.relative_to(repository_root / "mmship").parts)
            assert layer in LAYERS, f"{path} is in no layer"
            package, *name_parts = module.split(".")
            if package == "mmship" and name_parts:
                assert LAYERS.index(get_layer(name_parts)) <= LAYERS.index(layer), (
                    f"{path} imports {module}"
                )
                imports_torch = get_layer(name_parts) in TORCH_LAYERS - {"compat"}
            else:
                imports_torch = package in TORCH_PACKAGES and module != "mmengine.config"
            assert not imports_torch or layer in TORCH_LAYERS, f"{path} imports {module}"


def test_lazy_modules_entries_match_imports(repository_root):
    """Python ignores a stale entry, so the renamed module would be imported eagerly."""
    for path in (repository_root / "mmship").rglob("*.py"):
        statements = ast.parse(path.read_text()).body
        for node in statements:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__lazy_modules__":
                stale = set(ast.literal_eval(node.value)) - set(iter_imported_modules(statements))
                assert not stale, f"{path} does not import {sorted(stale)}"


def test_module_names_in_strings_resolve():
    for name in (
        *COMPONENT_PACKAGES,
        *(f"mmship.compat.{module}" for module, _ in PATCHES.values()),
    ):
        assert find_spec(name), name
    for name in mmship.__all__:
        assert getattr(mmship, name)


def test_public_api_imports_without_torch(run_python):
    assert not TORCH_PACKAGES & set(
        run_python("-c", "import sys; from mmship import *; print(*sys.modules)").split()
    )


def test_cli_startup_imports_no_torch_numpy_or_opencv(run_python):
    module_names = run_python("-c", "import sys, mmship.cli.main; print(*sys.modules)").split()
    assert "mmship.compat" in module_names
    assert not {*TORCH_PACKAGES, "numpy", "cv2"} & set(module_names)


def test_write_config_does_not_import_torch(run_python, dataset_directory):
    script = f"import sys, mmship; mmship.write_config('{dataset_directory}'); print(*sys.modules)"
    assert "torch" not in run_python("-c", script).split()
