"""Writes the lines for a matrix that hold the culprits back at GOOD's versions, and keep every other change."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from envbuild.bisection.changes import FOUNDATION, Changes
from envbuild.bisection.end import End
from envbuild.bisection.ties import Selection
from envbuild.bisection.vendor_ties import package_axes, shipped_stack
from envbuild.model.difference import Change


@dataclass(frozen=True)
class Pins:
    # NAME==VERSION, for each package that differs between the ends and is in the tested environment.
    requirements: list[str]
    # YAML for BAD's matrix. Advice that no key can express is written as a comment.
    text: str


def pins_for(changes: Changes, held_back: Selection) -> Pins:
    good = changes.good.manifest
    axes = {name: axis for name, axis in package_axes(shipped_stack(good)).items() if axis in good.annotations.axes}
    held_changes = changes.listed(held_back)
    held_packages = [change for change in held_changes if change.kind == "package"]
    held_names = [change.name for change in held_packages]
    kept_changes = changes.listed(changes.ties.everything - held_back)
    kept_names = [change.name for change in kept_changes if change.kind == "package"]

    old_axes = [axes[name] for name in held_names if name in axes]
    if FOUNDATION in held_back and changes.by_key[FOUNDATION].kind == "foundation":
        old_axes += _foundation_axes(changes, axes.values())
    lines = _section("axes", [f"  {axis}: {_quoted(good.annotations.axes[axis])}" for axis in old_axes])

    # An axis admits later builds and post-releases, so a package that is held back also needs a line of its own.
    package_lines = [line + _comment("held back") for line in _package_lines(changes.good, held_names)]
    package_lines += _package_lines(changes.bad, [name for name in kept_names if name not in axes])
    lines += _section("packages", package_lines)

    variables = [change for change in held_changes if change.kind == "env" and change.old is not None]
    lines += _section("env", [_variable_line(change) for change in variables])
    for change in held_changes:
        lines += _other_lines(change, changes)
    for change in held_packages:
        lines += _notes_on_package(change, changes)

    requirements = _requirements(changes.good, held_names) + _requirements(changes.bad, kept_names)
    return Pins(requirements, "\n".join(lines))


def _requirements(end: End, names: list[str]) -> list[str]:
    packages = [end.packages[name] for name in names if name in end.packages]
    return [f"{package.name}=={package.version}" for package in packages]


def _package_lines(end: End, names: list[str]) -> list[str]:
    # An index has no copy of a checkout.
    on_index = [name for name in names if not _is_checkout(name, end)]
    return [f"  - {_quoted(requirement)}" for requirement in _requirements(end, on_index)]


def _quoted(text: str) -> str:
    """A JSON string is also a valid YAML string."""
    return json.dumps(text, ensure_ascii=False)


def _comment(text: str) -> str:
    return f"  # {' '.join(text.split())}"


def _note(text: str) -> str:
    return _comment(text).lstrip()


def _section(key: str, lines: list[str]) -> list[str]:
    return [f"{key}:", *lines] if lines else []


def _variable_line(change: Change) -> str:
    return f"  {_quoted(change.name)}: {_quoted(change.old or '')}{_comment('held back')}"


def _is_checkout(name: str, end: End) -> bool:
    origin = end.manifest.built_from.get(name)
    return name in end.manifest.pins.editable or bool(origin and origin.commit)


def _foundation_axes(changes: Changes, axes_of_packages: Collection[str]) -> list[str]:
    """Returns the stack's axes that differ and pin no package, such as `sdk`. A team's own axis may mean anything."""
    stack = shipped_stack(changes.good.manifest)
    if not stack:
        return []
    old = changes.good.manifest.annotations.axes
    new = changes.bad.manifest.annotations.axes
    differing = [axis for axis in stack.axes if axis in old and old[axis] != new.get(axis)]
    return [axis for axis in differing if axis not in axes_of_packages]


def _notes_on_package(change: Change, changes: Changes) -> Iterator[str]:
    name, good = change.name, changes.good
    old, new = good.packages.get(name), changes.bad.packages.get(name)
    if not old:
        yield _note(f"Take {name} out of `packages`, or list it in `remove`.")
    elif _is_checkout(name, good):
        yield _note(f"Take {name} from the source that GOOD had: {good.manifest.built_from.get(name, old.version)}.")
    elif new and old.version == new.version:
        yield _note(f"Take {name} from the wheel that GOOD had: {change.old}.")
    elif name in changes.bad.manifest.pins.removed:
        yield _note(f"Take {name} out of `remove`.")


def _other_lines(change: Change, changes: Changes) -> Iterator[str]:
    if change.kind == "foundation":
        yield from _foundation_lines(change, changes)
    elif change.kind == "env" and change.old is None:
        yield _note(f"Take {change.name} out of `env`.")
    elif change.kind not in ("package", "env"):
        yield _note(f"Keep GOOD's {change.kind} ({change.name}): {change.old or 'none'}.")


def _foundation_lines(foundation: Change, changes: Changes) -> Iterator[str]:
    old = changes.good.manifest.annotations.base
    new = changes.bad.manifest.annotations.base
    stack = shipped_stack(changes.good.manifest)
    if old and new and old.image != new.image:
        if stack and stack.recipes:
            # A `base` in the matrix turns off the stack's recipe, which may be what installs the SDK.
            yield _note(f"If the matrix sets `base`, set it to {old.image}.")
        else:
            yield f"base: {_quoted(old.image)}{_comment('held back')}"
    yield _note(f"Keep GOOD's foundation, with its `system`, `archives`, `python` and `pre_install`: {foundation.old}.")
    for change in changes.carried:
        if change.kind in ("env", "config", "post_install"):
            yield _note(f"If the matrix sets {change.kind} ({change.name}), keep GOOD's: {change.old or 'none'}.")
