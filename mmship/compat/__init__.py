"""Patches that let MMDetection run on current Python and PyTorch.

`mmship.start` calls `install` at every start of Python. So this module has no heavy imports,
and each patch is deferred until its target module is imported.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# Target module -> the submodule and function that patch it.
PATCHES = {
    "mmengine": ("packages", "patch_package_lookup"),
    "mmengine.registry": ("registry", "patch_registry"),
    "mmengine.runner": ("checkpoints", "patch_checkpoint_io"),
    "mmengine.dist": ("cpu", "use_gloo_on_cpu"),
    "mmengine.model": ("cpu", "wrap_cpu_models"),
    "mmengine.optim": ("cpu", "allow_amp_on_cpu"),
    "mmdet.apis.det_inferencer": ("inferencer", "patch_det_inferencer"),
    "mmdet.models.dense_heads.base_dense_head": ("dense_head", "patch_missing_loss"),
}


def _apply_patch(module: ModuleType) -> None:
    from importlib import import_module

    submodule, function = PATCHES[module.__name__]
    getattr(import_module(f"{__name__}.{submodule}"), function)(module)


def _raise_if_mmcv_mismatch(error: AssertionError) -> None:
    from mmship.compat.versions import MMCVVersionError

    if str(error).startswith("MMCV=="):
        version = sys.modules["mmcv"].__version__
        message = f"MMDetection does not support mmcv {version}; run: {MMCVVersionError.fix}"
        raise MMCVVersionError(message) from error


class PatchFinder:
    """Applies a patch right after its target module is executed."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in PATCHES and name != "mmdet":
            return None
        other_finders = (
            finder for finder in sys.meta_path if finder is not cls and hasattr(finder, "find_spec")
        )
        spec = next(
            filter(None, (finder.find_spec(name, path, target) for finder in other_finders)), None
        )
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                try:
                    execute(module)
                except AssertionError as error:
                    _raise_if_mmcv_mismatch(error)
                    raise
                if module.__name__ in PATCHES:  # A zip archive's modules share one loader.
                    _apply_patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


class PortableOpsFinder:
    """Provides `ops.py` as `mmcv._ext`."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "mmcv._ext":
            return None
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, f"{__path__[0]}/ops.py")


def install() -> None:
    """Patch the OpenMMLab modules that are loaded, and the others on import."""
    if PatchFinder in sys.meta_path:
        return
    loaded = [sys.modules[name] for name in PATCHES if name in sys.modules]
    sys.meta_path.insert(0, PatchFinder)
    sys.meta_path.append(PortableOpsFinder)  # Last, so that a compiled mmcv._ext has priority.
    for module in loaded:
        _apply_patch(module)
