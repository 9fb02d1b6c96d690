"""Checks that this Python imports an editable install from the folder that holds its source."""

from __future__ import annotations

import importlib.util
import os
from importlib.machinery import ModuleSpec
from typing import Iterator

# In a container, the foundation's probes lie in this package too.
from .inventory import (  # type: ignore[import-untyped]
    Distribution,
    is_namespace_stub,
    main_modules,
    modules_in,
)

# These modules lie beside a project's code, and are not part of it.
_TOOL_FILES = {"setup", "conftest", "noxfile", "versioneer", "hatch_build", "pdm_build"}


def misplaced(distribution: Distribution, folder: str) -> list[str]:
    """Returns a message for each reason why the package would not be imported from `folder`."""
    try:
        if not os.listdir(folder):
            return [f"{folder} is empty"]
    except OSError as error:
        return [f"{folder} cannot be read ({error.strerror})"]

    roots = list(_search_path_entries(distribution))
    if roots and not any(map(os.path.exists, roots)):
        return [f"its .pth file names {roots[0]}, which is not there"]

    declared = set(filter(str.isidentifier, distribution.lines("top_level.txt")))
    modules = main_modules(distribution.name, sorted(declared or _likely_modules(distribution, folder)))
    found = [spec for spec in map(_find, modules) if spec]
    # A list of modules may name some that this build left out, so one that is found is enough.
    if modules and not found:
        return [f"`import {modules[0]}` finds nothing, though the source is in {folder}"]

    own_files = {os.path.realpath(f"{distribution.site}/{path}") for path, _, _ in distribution.record()}
    problems = []
    for spec in found:
        if origin := _foreign_origin(spec, os.path.realpath(folder), own_files):
            problems.append(f"`import {spec.name}` loads {origin}, and not the source in {folder}")
    return problems


def _likely_modules(distribution: Distribution, folder: str) -> set[str]:
    """Only setuptools lists a package's modules. Most other backends put their folder on the search path."""
    modules = set()
    for root in _search_path_entries(distribution):
        modules.update(_modules_under(root))
    if not modules:
        # An import hook hides what it serves, so the usual places are tried.
        guesses = {distribution.name.replace("-", "_"), *_modules_under(folder), *_modules_under(f"{folder}/src")}
        modules = set(filter(_find, guesses))
    return modules - _TOOL_FILES


def _search_path_entries(distribution: Distribution) -> Iterator[str]:
    for path, _, _ in distribution.record():
        if path.endswith(".pth"):
            with open(f"{distribution.site}/{path}", encoding="utf-8", errors="replace") as stream:
                yield from filter(os.path.isabs, stream.read().splitlines())


def _modules_under(root: str) -> list[str]:
    names = os.listdir(root) if os.path.isdir(root) else []
    paths = names + [f"{name}/__init__.py" for name in names]
    return list(modules_in(path for path in paths if os.path.isfile(f"{root}/{path}")))


def _find(module: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None


def _foreign_origin(spec: ModuleSpec, folder: str, own_files: set[str]) -> str | None:
    """Returns where the module is loaded from, if that is outside the editable install."""
    if not (spec.origin and os.path.isfile(spec.origin)):
        return _foreign_namespace(list(spec.submodule_search_locations or ()), folder)
    origin = os.path.realpath(spec.origin)
    # Some backends keep the compiled modules in the wheel.
    if origin.startswith(f"{folder}/") or origin in own_files:
        return None
    with open(origin, "rb") as stream:
        return None if is_namespace_stub(stream.read()) else origin


def _foreign_namespace(locations: list[str], folder: str) -> str | None:
    """If Python starts in /work, it imports the project's folder /work/app as an empty namespace package `app`."""
    for location in locations:
        # setuptools marks a namespace that its own hook serves.
        if location.startswith("__editable__"):
            return None
        is_project = any(os.path.isfile(f"{location}/{name}") for name in ("setup.py", "pyproject.toml"))
        if os.path.realpath(location).startswith(f"{folder}/") and not is_project:
            return None
    return f"the folder {locations[0]} as an empty package" if locations else None
