"""Compares what was declared with what is observed."""

from collections.abc import Iterator, Mapping

from packaging.version import InvalidVersion, Version

from envbuild.model.evidence import Result
from envbuild.model.lock import LockedCell
from envbuild.model.manifest import Inventory, Pins


def pins_of(locked: LockedCell, observed: Inventory, foundation: Inventory) -> Pins:
    wheels = {wheel.name: wheel.version for wheel in locked.wheels}
    extra = sorted(item for item in observed.packages.items() - foundation.packages.items() if item[0] not in wheels)
    extra += sorted(observed.system.items() - foundation.system.items())
    return Pins(
        python=locked.python.version,
        packages=locked.from_base | wheels,
        system={deb.name: deb.version or "" for deb in locked.foundation.system},
        unlocked=[f"{name} {version}" for name, version in extra],
        deps_ignored=[wheel.name for wheel in locked.wheels if not wheel.deps],
    )


def judge_pins(pins: Pins, observed: Inventory, recorded: Inventory) -> Result:
    differences = [
        *_against("the lock", {"Python": pins.python} if pins.python else {}, {"Python": observed.python or "none"}),
        *_against("the lock", pins.packages, observed.packages),
        *_against("the lock", pins.system, observed.system),
        *(f"{package} is in the image, not in the lock" for package in pins.unlocked),
    ]
    differences = differences or [
        *_against("the manifest", recorded.packages, observed.packages),
        *_against("the manifest", recorded.system, observed.system),
    ]
    if differences:
        more = f"; and {len(differences) - 10} more" if len(differences) > 10 else ""
        remedy = "Declare each package in the matrix; post_install and files must not add or change one."
        return Result(name="pins", status="failed", detail="; ".join(differences[:10]) + more, remedy=remedy)
    detail = f"{len(observed.packages)} Python and {len(observed.system)} OS packages as pinned"
    return Result(name="pins", status="passed", detail=detail)


def _against(authority: str, declared: Mapping[str, str], observed: Mapping[str, str]) -> Iterator[str]:
    for name, version in declared.items():
        if not _is_same(version, observed.get(name)):
            yield f"{name}: {authority} says {version}, the image has {observed.get(name, 'none')}"


def _is_same(declared: str, observed: str | None) -> bool:
    try:
        return declared == observed or Version(declared) == Version(observed or "")
    except InvalidVersion:
        return False
