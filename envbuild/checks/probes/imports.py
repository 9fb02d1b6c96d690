"""Prints, as JSON, what `python` would import for each installed package if it were started here and now."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import sysconfig
from typing import Any

# In a container, the foundation's probes lie in this package too.
from .inventory import (  # type: ignore[import-untyped]
    Distribution,
    is_namespace_stub,
    live_distributions,
    main_modules,
    modules_in,
)


def _read(path: str) -> bytes:
    with open(path, "rb") as stream:
        return stream.read()


def _is_standard(origin: str) -> bool:
    """Backports, such as dataclasses, are meant to give way to the standard library."""
    in_stdlib = origin.startswith(os.path.realpath(sysconfig.get_path("stdlib")) + "/")
    return in_stdlib and "-packages/" not in origin


def _is_the_same(origin: str, own: str) -> bool:
    """An image often holds a project's source beside its installed copy."""
    return is_namespace_stub(_read(origin)) or (os.path.isfile(own) and _read(origin) == _read(own))


def _foreign_modules(distribution: Distribution) -> dict[str, str]:
    """Module to the file that is imported in place of the package's own."""
    paths = {row[0] for row in distribution.record()}
    modules = modules_in(paths)
    foreign = {}
    for module in main_modules(distribution.name, modules):
        spec = None if module in sys.modules else importlib.util.find_spec(module)
        if not (spec and spec.origin and os.path.isfile(spec.origin)):
            continue
        folder, name = os.path.split(spec.origin)
        origin = os.path.join(os.path.realpath(folder), name)
        own = f"{distribution.site}/{modules[module]}"
        is_own = os.path.relpath(origin, distribution.site) in paths or os.path.realpath(own) == origin
        if not (is_own or _is_standard(origin) or _is_the_same(origin, own)):
            foreign[module] = origin
    return foreign


def main() -> dict[str, Any]:
    found = live_distributions()
    # As for `python -c`, `python -m` and a script in the working folder.
    sys.path[0] = os.getcwd()
    return {
        "executable": sys.executable,
        "packages": {distribution.name: distribution.version for distribution in found},
        "foreign": {distribution.name: _foreign_modules(distribution) for distribution in found},
    }


if __name__ == "__main__":
    print(f"\n{json.dumps(main())}")
