"""Lists the differences between two environments."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from envbuild.model.document import digest_of
from envbuild.model.labels import standard_labels
from envbuild.model.lock import Editable
from envbuild.model.manifest import Manifest

# These kinds of change are listed first, because they must fit together. `package` means the framework's packages.
_PLATFORM = ("sdk", "package", "driver", "python", "base")


class Drivers(NamedTuple):
    passed: list[str]
    failed: list[str]


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    old: str | None
    new: str | None
    is_platform: bool = False

    def as_json(self) -> dict[str, str | None]:
        return {"kind": self.kind, "name": self.name, "old": self.old, "new": self.new}


def changes_between(kind: str, old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[Change]:
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield Change(kind, name, _text(old.get(name)), _text(new.get(name)))


def _text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def compare(old: Manifest, new: Manifest, old_drivers: Drivers, new_drivers: Drivers) -> list[Change]:
    old_aspects = _aspects(old, old_drivers)
    new_aspects = _aspects(new, new_drivers)
    changes: list[Change] = []
    for kind in old_aspects:
        changes += changes_between(kind, old_aspects[kind], new_aspects[kind])
    changes += _same_version_with_other_files(old, new)
    if old.layers != new.layers:
        # Engines count sizes differently, so a size says something only when the layers differ.
        changes += changes_between("size", {"bytes": old.annotations.size}, {"bytes": new.annotations.size})
        changes.append(Change("layers", "files", _unshared_layers(old, new), _unshared_layers(new, old)))

    frameworks = old.framework_packages | new.framework_packages
    platform = [replace(change, is_platform=True) for change in changes if _is_platform(change, frameworks)]
    rest = [change for change in changes if not _is_platform(change, frameworks)]
    return _in_order(platform, _PLATFORM) + _in_order(rest, [*old_aspects, "size", "layers"])


def _same_version_with_other_files(old: Manifest, new: Manifest) -> Iterator[Change]:
    for name, version in old.inventory.packages.items():
        if version != new.inventory.packages.get(name):
            continue
        before, after = _files_hash(old, name), _files_hash(new, name)
        if before and after and before != after:
            yield Change("package", name, f"{version} (files {before[:8]})", f"{version} (files {after[:8]})")


def _is_platform(change: Change, frameworks: set[str]) -> bool:
    if change.kind == "package":
        return change.name in frameworks
    return change.kind in _PLATFORM


def _in_order(changes: list[Change], kinds: Sequence[str]) -> list[Change]:
    return sorted(changes, key=lambda change: (kinds.index(change.kind), change.name))


def _files_hash(manifest: Manifest, package: str) -> str | None:
    installed = manifest.inventory.package_files.get(package)
    # For an editable install, the inventory covers only the link to the source. The source has a hash of its own.
    source = manifest.annotations.inputs.get(Editable.file_name(package))
    return digest_of([installed, source]) if source else installed


def _unshared_layers(manifest: Manifest, other: Manifest) -> str:
    return f"{len(set(manifest.layers) - set(other.layers))} of {len(manifest.layers)} not shared"


def _aspects(manifest: Manifest, drivers: Drivers) -> dict[str, Mapping[str, object]]:
    """Return all that is compared, by kind of change and then by name, in the order in which it is listed."""
    inventory = manifest.inventory
    base = manifest.annotations.base
    return {
        "base": {
            "image": f"{base.image} ({base.content[:12]})" if base else None,
            "os": inventory.os,
            "platform": manifest.platform,
        },
        "sdk": {"version": inventory.sdk},
        "python": {"version": inventory.python},
        "package": inventory.packages,
        "system": inventory.system,
        "built from": {name: str(origin) for name, origin in manifest.built_from.items()},
        "editable": manifest.pins.editable,
        "remove": dict.fromkeys(manifest.pins.removed, "removed"),
        "env": manifest.content.env,
        "config": _config(manifest),
        "run": {key: value for key, value in manifest.run.compact().items() if key != "reader"},
        "check": {check.name: check.run or "defined" for check in manifest.checks},
        "driver": {
            "passed on": ", ".join(drivers.passed) or None,
            "failed on": ", ".join(drivers.failed) or None,
            "at least": manifest.annotations.minimum_driver,
            "paired with": manifest.annotations.paired_driver,
        },
    }


def _config(manifest: Manifest) -> dict[str, object]:
    """Leave out the variables, which are compared as `env`, and the labels that only repeat the cell and the base."""
    standard = standard_labels(manifest.name, manifest.cell, manifest.annotations.base)
    labels = {name: value for name, value in manifest.config.get("Labels", {}).items() if standard.get(name) != value}
    return manifest.config | {"Env": None, "Labels": labels or None}
