"""The lines of a matrix that hold the culprits back, and keep every other change."""

import json
from collections.abc import Iterator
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
    # YAML for BAD's matrix. What no key can say is a comment.
    text: str


def pins_for(changes: Changes, held: Selection) -> Pins:
    good = changes.good.manifest
    axes = {name: axis for name, axis in package_axes(shipped_stack(good)).items() if axis in good.annotations.axes}
    requirements, packages = [], []
    notes: list[str] = []
    for key, change in sorted(changes.by_key.items(), key=lambda item: item[0] not in held):
        if change.kind != "package":
            continue
        end = changes.good if key in held else changes.bad
        package = end.packages.get(change.name)
        requirement = package and f"{package.name}=={package.version}"
        if requirement:
            requirements.append(requirement)
        if key in held:
            notes += _notes_on(change, changes)
        # An axis admits later builds and post-releases, so it holds nothing back by itself.
        needs_line = key in held or change.name not in axes
        # An index has no copy of a checkout.
        if requirement and needs_line and not _is_checkout(change.name, end):
            packages.append(f"  - {_quoted(requirement)}" + (_comment("held back") if key in held else ""))

    held_changes = changes.listed(held)
    old_axes = [axes[one.name] for one in held_changes if one.kind == "package" and one.name in axes]
    if FOUNDATION in held and changes.by_key[FOUNDATION].kind == "foundation":
        old_axes += _other_axes(changes, axes)
    lines = [
        *_section("axes", [f"  {axis}: {_quoted(good.annotations.axes[axis])}" for axis in old_axes]),
        *_section("packages", packages),
        *_section("env", [_variable(one) for one in held_changes if one.kind == "env" and one.old is not None]),
        *(line for change in held_changes for line in _other_lines(change, changes)),
        *notes,
    ]
    return Pins(requirements, "\n".join(lines))


def _quoted(text: str) -> str:
    """JSON's strings are YAML's too."""
    return json.dumps(text, ensure_ascii=False)


def _comment(text: str) -> str:
    return f"  # {' '.join(text.split())}"


def _note(text: str) -> str:
    return _comment(text).lstrip()


def _section(key: str, lines: list[str]) -> list[str]:
    return [f"{key}:", *lines] if lines else []


def _variable(change: Change) -> str:
    return f"  {_quoted(change.name)}: {_quoted(change.old or '')}{_comment('held back')}"


def _is_checkout(name: str, end: End) -> bool:
    origin = end.manifest.built_from.get(name)
    return name in end.manifest.pins.editable or bool(origin and origin.commit)


def _other_axes(changes: Changes, package_axes: dict[str, str]) -> list[str]:
    """The stack's own that differ, such as the SDK's. An axis of the team's may stand for anything."""
    old, new = (end.manifest.annotations.axes for end in (changes.good, changes.bad))
    stack = shipped_stack(changes.good.manifest)
    differing = [axis for axis in (stack.axes if stack else ()) if axis in old and old[axis] != new.get(axis)]
    return [axis for axis in differing if axis not in package_axes.values()]


def _notes_on(change: Change, changes: Changes) -> Iterator[str]:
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
    old, new = (end.manifest.annotations.base for end in (changes.good, changes.bad))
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
