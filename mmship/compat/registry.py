"""Lazy registration of mmship's components in MMDetection's registries."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any

COMPONENT_PACKAGES = (
    "mmship.models",
    "mmship.datasets",
    "mmship.engine",
    "mmship.evaluation.metrics",
)
# Registry -> name -> mmship's component, also where another class has that name.
_components: dict[Any, dict[str, Any]] = defaultdict(dict)
_prefers_mmship = ContextVar("prefers_mmship", default=False)


@contextmanager
def prefer_mmship_components() -> Iterator[None]:
    """Resolve a name that mmship and the user both register to mmship's component."""
    token = _prefers_mmship.set(True)
    try:
        yield
    finally:
        _prefers_mmship.reset(token)


def patch_registry(registry: ModuleType) -> None:
    """Import the components on the first lookup miss in an MMDetection registry.

    So `import mmship` stays fast. A user's class of the same name has priority, whichever is
    registered first.
    """
    original_get = registry.Registry.get
    original_register = registry.Registry._register_module

    def get(self: Any, key: str) -> Any:
        component = original_get(self, key)
        if component is None and self.scope == "mmdet":
            for package in COMPONENT_PACKAGES:
                import_module(package)
            component = original_get(self, key)
        if _prefers_mmship.get():
            return _components.get(self, {}).get(key, component)
        return component

    def register(
        self: Any, module: Callable[..., Any], module_name: Any = None, force: bool = False
    ) -> None:
        if not callable(module):
            return original_register(self, module, module_name, force)  # Raises.
        names = module.__name__ if module_name is None else module_name
        is_mmship = str(getattr(module, "__module__", "")).startswith("mmship.") and not force
        for name in [names] if isinstance(names, str) else names:
            if is_mmship:
                _components[self].setdefault(name, module)
                if _is_registered(self, name):
                    continue
            else:
                _unregister_mmship_component(self, name)
            original_register(self, module, name, force)

    registry.Registry.get = get
    registry.Registry._register_module = register


def _is_registered(registry: Any, name: str) -> bool:
    """Search `registry` and its ancestors, without importing anything."""
    return registry is not None and (
        name in registry.module_dict or _is_registered(registry.parent, name)
    )


def _unregister_mmship_component(registry: Any, name: str) -> None:
    """Free `name` in `registry` and in its descendants, whose entries would hide it."""
    component = _components.get(registry, {}).get(name)
    if component is not None and registry.module_dict.get(name) is component:
        del registry.module_dict[name]
    for child in registry.children.values():
        _unregister_mmship_component(child, name)
