"""The `pins` check: compares the packages in an image with those that its lock and its manifest list."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from packaging.version import InvalidVersion, Version

from envbuild.checks.steps import Step, StepResult
from envbuild.foundation.survey import LAUNCHER, survey_script
from envbuild.model.evidence import Result
from envbuild.model.lock import LockedCell
from envbuild.model.manifest import Inventory, Pins
from envbuild.model.names import ENVIRONMENT_PYTHON

_MAX_DIFFERENCES_SHOWN = 10


def pins_of(
    locked: LockedCell, removed: set[str], wheels: dict[str, str], observed: Inventory, foundation: Inventory
) -> Pins:
    """`wheels` has each wheel's version from its metadata. The file's name may add a local label, such as +cu12."""
    added_packages = sorted(observed.packages.items() - foundation.packages.items())
    added_os_packages = sorted(observed.system.items() - foundation.system.items())
    unlocked = [f"{name} {version}" for name, version in added_packages if name not in wheels]
    unlocked += [f"{name} {version}" for name, version in added_os_packages]
    return Pins(
        python=locked.python.version,
        packages=locked.from_base | wheels,
        system={deb.name: deb.version or "" for deb in locked.foundation.system},
        unlocked=unlocked,
        deps_ignored=[wheel.name for wheel in locked.wheels if not wheel.deps],
        editable={wheel.name: wheel.editable.folder for wheel in locked.wheels if wheel.editable},
        removed=sorted(removed),
    )


def pins_steps(pins: Pins, timeout: float) -> list[Step]:
    steps: list[Step] = [
        {"name": "/system", "run": survey_script(), "timeout": timeout},
        {"name": "/packages", "probe": "inventory:installed", "timeout": timeout},
    ]
    if pins.packages or pins.removed:
        # This step uses the `python` that a user gets from the entrypoint and PATH, and not the recorded interpreter.
        python = f"$(command -v python || command -v python3 || echo {ENVIRONMENT_PYTHON})"
        command = f'"{python}" -B {LAUNCHER} imports {shlex.quote(json.dumps(pins.editable))}'
        steps.append({"name": "/imports", "run": command, "timeout": timeout})
    return steps


def judge_pins(pins: Pins, observed: Inventory, recorded: Inventory) -> Result:
    differences = list(_differences_from_lock(pins, observed))
    # The manifest would repeat most of the lock's differences.
    if not differences:
        differences = list(_differences_from_manifest(pins, observed, recorded))
    if differences:
        return _failure(differences, "Declare each package in the matrix, and let no other step add or change one.")
    detail = f"{len(observed.packages)} Python and {len(observed.system)} OS packages as pinned"
    return Result(name="pins", status="passed", detail=detail)


def _differences_from_lock(pins: Pins, observed: Inventory) -> Iterator[str]:
    if pins.python:
        yield from _wrong_versions("the lock", {"Python": pins.python}, {"Python": observed.python or "none"})
    yield from _wrong_versions("the lock", pins.packages, observed.packages)
    yield from _wrong_versions("the lock", pins.system, observed.system)
    for package in pins.unlocked:
        yield f"{package} is in the image, not in the lock"
    yield from _not_removed(pins, observed.packages, "the image")


def _differences_from_manifest(pins: Pins, observed: Inventory, recorded: Inventory) -> Iterator[str]:
    yield from _wrong_versions("the manifest", recorded.packages, observed.packages)
    yield from _wrong_versions("the manifest", recorded.system, observed.system)
    for name in pins.packages:
        recorded_hash = recorded.package_files.get(name)
        observed_hash = observed.package_files.get(name)
        if recorded_hash and observed_hash and recorded_hash != observed_hash:
            yield f"{name}: its files are not those that the manifest describes"


def judge_imports(pins: Pins, step: StepResult) -> Result | None:
    """Returns a failure if `python` in the running container would not import what the lock says."""
    remedy = (
        "Make the entrypoint, PATH, PYTHONPATH and the working folder lead to the locked packages, or set `python`."
    )
    try:
        report = json.loads(step.stdout.strip().rpartition("\n")[2])
    except ValueError:
        return _failure([f"`python` cannot list its packages: {step.output.strip()[-300:]}"], remedy)
    differences = list(_import_differences(pins, report))
    return _failure(differences, remedy) if differences else None


def _import_differences(pins: Pins, report: dict[str, Any]) -> Iterator[str]:
    """`report` is what probes/imports.py printed."""
    python = f"`python` ({report['executable']})"
    installed = report["packages"]
    yield from _not_removed(pins, installed, python)
    for name, version in pins.packages.items():
        if not _is_same_version(version, installed.get(name)):
            yield f"{name}: the lock says {version}, and {python} has {installed.get(name, 'none')}"
            continue
        for module, origin in report["foreign"][name].items():
            yield f"{name}: `import {module}` loads {origin}, which is not a file of {name} {version}"
        for problem in report["misplaced"].get(name, ()):
            yield f"{name}: {problem}"


def _failure(differences: list[str], remedy: str) -> Result:
    detail = "; ".join(differences[:_MAX_DIFFERENCES_SHOWN])
    if len(differences) > _MAX_DIFFERENCES_SHOWN:
        detail += f"; and {len(differences) - _MAX_DIFFERENCES_SHOWN} more"
    return Result(name="pins", status="failed", detail=detail, remedy=remedy)


def _not_removed(pins: Pins, packages: Mapping[str, str], where: str) -> Iterator[str]:
    for name in pins.removed:
        if name in packages:
            yield f"{name}: the matrix removes it, and {where} has {packages[name]}"


def _wrong_versions(document: str, declared: Mapping[str, str], observed: Mapping[str, str]) -> Iterator[str]:
    for name, version in declared.items():
        if not _is_same_version(version, observed.get(name)):
            yield f"{name}: {document} says {version}, the image has {observed.get(name, 'none')}"


def _is_same_version(declared: str, observed: str | None) -> bool:
    try:
        return declared == observed or Version(declared) == Version(observed or "")
    except InvalidVersion:
        return False
