"""Prints, as JSON, what `python` would import for each installed package if it were started here and now."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import sysconfig
from typing import Any

from .editables import misplaced

# In a container, the foundation's probes lie in this package too.
from .inventory import (  # type: ignore[import-untyped]
    Distribution,
    is_namespace_stub,
    live_distributions,
    main_modules,
)


def _read(path: str) -> bytes:
    with open(path, "rb") as stream:
        return stream.read()


def _is_in_standard_library(origin: str) -> bool:
    """The standard library is meant to hide a backport, such as the package `dataclasses`."""
    in_stdlib = origin.startswith(os.path.realpath(sysconfig.get_path("stdlib")) + "/")
    return in_stdlib and "-packages/" not in origin


def _can_be_origin(path: str) -> bool:
    """`import` starts at a top-level module, or at the __init__ file of a top-level package."""
    return "/" not in path or path.partition("/")[2].startswith("__init__.")


def _is_a_copy(distribution: Distribution, code: list[str], origin: str) -> bool:
    """Says whether the code at `origin` is the same as the installed code.

    An image often holds a project's source beside its installed copy. The build may have added files to that copy.
    """
    is_package = os.path.basename(origin).startswith("__init__.")
    site = os.path.dirname(os.path.dirname(origin) if is_package else origin)
    common = [path for path in code if os.path.isfile(f"{site}/{path}")]
    if os.path.relpath(origin, site) not in common:
        return False
    return all(_read(f"{site}/{path}") == _read(f"{distribution.site}/{path}") for path in common)


def _code_files(distribution: Distribution) -> dict[str, list[str]]:
    """Returns the package's .py and .so files, by top-level module."""
    code: dict[str, list[str]] = {}
    for path, _, _ in distribution.record():
        separator = "/" if "/" in path else "."
        module = path.partition(separator)[0]
        if module.isidentifier() and path.endswith((".py", ".so")):
            code.setdefault(module, []).append(path)
    return code


def _origin_of(module: str) -> str | None:
    """Returns the file that `import` would load. A module that this probe has imported is left out."""
    if module in sys.modules:
        return None
    spec = importlib.util.find_spec(module)
    if spec and spec.origin and os.path.isfile(spec.origin):
        return os.path.realpath(spec.origin)
    return None


def _is_own_file(distribution: Distribution, module: str, code: list[str], origin: str) -> bool:
    own_files = [os.path.realpath(f"{distribution.site}/{path}") for path in code if _can_be_origin(path)]
    if origin in own_files:
        return True
    # Another package may have brought the __init__.py of a folder that they share.
    return os.path.dirname(origin) == os.path.realpath(f"{distribution.site}/{module}")


def _foreign_modules(distribution: Distribution, editable: str | None) -> dict[str, str]:
    """Returns, by module, each file that is imported in place of the package's own."""
    code = _code_files(distribution)
    foreign = {}
    for module in main_modules(distribution.name, code):
        origin = _origin_of(module)
        if not origin or _is_own_file(distribution, module, code[module], origin):
            continue
        # An editable install's wheel may hold the compiled part of a package whose Python code is in its folder.
        if editable and origin.startswith(os.path.realpath(editable) + "/"):
            continue
        if _is_in_standard_library(origin) or is_namespace_stub(_read(origin)):
            continue
        present = [path for path in code[module] if os.path.isfile(f"{distribution.site}/{path}")]
        if not _is_a_copy(distribution, present, origin):
            foreign[module] = origin
    return foreign


def main(editable: dict[str, str]) -> dict[str, Any]:
    """`editable` has the folder of each editable install."""
    found = live_distributions()
    # The working folder comes first, as it does for `python -c`, `python -m` and a script in that folder.
    sys.path[0] = os.getcwd()
    foreign, problems = {}, {}
    for distribution in found:
        name = distribution.name
        foreign[name] = _foreign_modules(distribution, editable.get(name))
        if name in editable:
            problems[name] = misplaced(distribution, editable[name])
    return {
        "executable": sys.executable,
        "packages": {distribution.name: distribution.version for distribution in found},
        "foreign": foreign,
        "misplaced": problems,
    }


if __name__ == "__main__":
    print(f"\n{json.dumps(main(json.loads(sys.argv[1])))}")
