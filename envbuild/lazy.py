"""Lets a package load each of its modules on first use, so that a command imports only what it runs."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def modules_on_first_use(package: str) -> Callable[[str], ModuleType]:
    """The `__getattr__` of a package. With it, `workflows.render` works after `from envbuild import workflows`."""

    def load(name: str) -> ModuleType:
        module = f"{package}.{name}"
        if find_spec(module) is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return import_module(module)

    return load
