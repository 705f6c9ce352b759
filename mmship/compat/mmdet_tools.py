"""MMDetection's own scripts, which ship in its wheel."""

from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from mmship.compat.packages import get_installed_path


def get_mmdet_tool_path(name: str) -> Path:
    return Path(get_installed_path("mmdet"), ".mim", "tools", name)


def load_mmdet_tool(name: str) -> ModuleType:
    """Import a script without running it.

    Run as `__main__`, it would be imported again by spawned workers in place of our launcher.
    """
    spec = spec_from_file_location(f"mmdet_{Path(name).stem}", get_mmdet_tool_path(name))
    assert spec and spec.loader
    tool = module_from_spec(spec)
    spec.loader.exec_module(tool)
    return tool
