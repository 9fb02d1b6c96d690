"""Finds wheels that would break each other, or the base's packages, in silence."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from envbuild.errors import Refused
from envbuild.model.lock import LockedWheel
from envbuild.packages.target import Target
from envbuild.packages.wheelhouse import Wheelhouse

# Wheels ship these by mistake, and nothing imports them.
_STRAYS = ("test", "tests", "doc", "docs", "example", "examples", "benchmarks", "scripts", "tools")


def refuse_collisions(wheels: Sequence[LockedWheel], target: Target, wheelhouse: Wheelhouse) -> None:
    holders: dict[str, list[LockedWheel]] = defaultdict(list)
    for wheel in wheels:
        for top in wheelhouse.info(wheel.sha256, wheel.file).tops:
            if top not in _STRAYS:
                holders[top].append(wheel)
    replaced = {wheel.name for wheel in wheels}
    found = [*_between_wheels(holders, wheelhouse), *_with_base(holders, replaced, target, wheelhouse)]
    if found:
        hint = "Keep one of the two (`deps: false` drops a dependency), or take both from one place."
        raise Refused("file-collision", "\n".join(found), hint)


def _between_wheels(holders: dict[str, list[LockedWheel]], wheelhouse: Wheelhouse) -> Iterator[str]:
    for top, sharing in holders.items():
        if len(sharing) < 2:
            continue
        listed = [(wheel, wheelhouse.contents(wheel.sha256, top)) for wheel in sharing]
        for (one, ours), (other, theirs) in itertools.combinations(listed, 2):
            for path in sorted(ours.keys() & theirs.keys()):
                differs = ours[path] != theirs[path] and (path.endswith((".py", ".so")) or "/" in path)
                if differs and not (_is_namespace(wheelhouse, one, path) and _is_namespace(wheelhouse, other, path)):
                    yield f"{one.file} and {other.file} both hold {path}, with different contents."
                    break


def _with_base(
    holders: dict[str, list[LockedWheel]], replaced: set[str], target: Target, wheelhouse: Wheelhouse
) -> Iterator[str]:
    for name, package in target.packages.items():
        for top, base_has_init in package["folders"].items() if name not in replaced else ():
            with_init = [wheel for wheel in holders.get(top, ()) if wheelhouse.info(wheel.sha256, wheel.file).tops[top]]
            if with_init and not _is_namespace(wheelhouse, with_init[0], f"{top}/__init__.py"):
                yield f"{with_init[0].file} has {top}/__init__.py, which would hide the base's {name} in {top}/."
            elif top in holders and not with_init and base_has_init:
                yield f"The base's {name} has {top}/__init__.py, which would hide {holders[top][0].file}'s {top}/."


def _is_namespace(wheelhouse: Wheelhouse, wheel: LockedWheel, path: str) -> bool:
    text = wheelhouse.read(wheel.sha256, path) if path.endswith("__init__.py") else b""
    return len(text) < 2000 and (b"extend_path" in text or b"declare_namespace" in text)
