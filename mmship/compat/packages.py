"""MMEngine's package lookups, without `pkg_resources` and `pkgutil.find_loader`."""

import pkgutil
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A wheel has the configs in `.mim`, as `mim` expects. A checkout has them at its root.
CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY / ".mim"
    if (_PACKAGE_DIRECTORY / ".mim").is_dir()
    else _PACKAGE_DIRECTORY.parent
) / "configs"
# OpenMMLab's distributions whose module has another name. They may be source checkouts.
_MODULE_NAMES = {"mmsegmentation": "mmseg", "mmaction2": "mmaction"}


def find_loader(name: str) -> object:
    spec = find_spec(name)
    return spec and spec.loader


def _find_package_directory(package: str) -> Path | None:
    """Locate a module, or a distribution's module: `mmcv-lite` installs `mmcv`."""
    spec = find_spec(_MODULE_NAMES.get(package, package))
    if not (spec and spec.origin):
        from importlib import metadata  # Slow, and rarely needed.

        try:
            distribution = metadata.distribution(package).name
        except metadata.PackageNotFoundError:
            return None
        modules = metadata.packages_distributions()
        names = (name for name in sorted(modules) if distribution in modules[name])
        specs = filter(None, map(find_spec, filter(str.isidentifier, names)))
        spec = next((spec for spec in specs if spec.origin), None)
    return Path(spec.origin).parent if spec and spec.origin else None


def is_installed(package: str) -> bool:
    return _find_package_directory(package) is not None


def get_installed_path(package: str) -> str:
    if not (directory := _find_package_directory(package)):
        raise ModuleNotFoundError(f"{package} is not installed", name=package)
    return str(directory)


def patch_package_lookup(mmengine: ModuleType) -> None:
    """Let the runner start, and configs inherit from `mmdet::...` and `mmship::...`."""
    vars(pkgutil).setdefault("find_loader", find_loader)
    config = mmengine.config.config
    for module in (mmengine, mmengine.utils, mmengine.utils.package_utils, config):
        vars(module).update(is_installed=is_installed, get_installed_path=get_installed_path)

    original_get_cfg_path = config.Config._get_cfg_path

    def get_cfg_path(base: str, filename: str) -> tuple[str, str | None]:
        # No scope, because mmship's components are in MMDetection's registries.
        package, separator, name = base.partition("::")
        is_mmship = separator and package == "mmship"
        return (
            (str(CONFIG_DIRECTORY / name), None)
            if is_mmship
            else original_get_cfg_path(base, filename)
        )

    config.Config._get_cfg_path = staticmethod(get_cfg_path)
