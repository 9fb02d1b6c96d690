"""Lists the differences between GOOD and BAD as changes that can be applied one by one, with their ties."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from envbuild.bisection.end import End
from envbuild.bisection.requirements import Installed, RequirementTies
from envbuild.bisection.ties import Selection, Tie, Ties, both_ways, same_side
from envbuild.bisection.vendor_ties import vendor_ties
from envbuild.foundation.file_tree import is_inside
from envbuild.model.difference import Change, changes_between
from envbuild.model.document import digest_of

# These two changes have fixed keys. `key_of` makes the keys of all others.
# FOUNDATION chooses the image that a trial starts from, so it stands for everything that cannot be moved alone.
FOUNDATION = "foundation"
FILES = "files"
# The rest of a run configuration makes no difference to a check.
_CONFIGURATION = ("Entrypoint", "User", "WorkingDir")
_LARGE_PACKAGE_BYTES = 16 << 20
_ABSOLUTE_PATH = re.compile(r"""(?<![^\s:=,"'])/[^\s:,"']+""")


def key_of(change: Change) -> str:
    return f"{change.kind} {change.name}"


class _Described(NamedTuple):
    """One side of a change: a text for the user, and a hash of the content."""

    text: str | None
    digest: str


class Changes:
    def __init__(self, good: End, bad: End) -> None:
        self.good, self.bad = good, bad
        self.by_key: dict[str, Change] = {}
        # These differences move with FOUNDATION, and cannot be applied alone.
        self.carried: list[Change] = []
        self._ties: list[Tie] = []
        # For each package that differs, the key of the change that moves it.
        self._package_keys: dict[str, str] = {}
        self._sizes: dict[tuple[str, End], int] = {}
        self._same_foundation = _have_same_foundation(good, bad)

        self._add_foundation()
        self._add_packages()
        self._add_files()
        for change in self._settings():
            self._add_setting(change)
        self._ties += self._ties_of_moved_files()
        self._ties += self._ties_of_overwritten_files()
        self._ties += self._ties_of_packages()
        self.ties = Ties(sorted(self.by_key, key=self._search_order), self._ties)

    def listed(self, selection: Selection) -> list[Change]:
        return [change for key, change in self.by_key.items() if key in selection]

    def paths(self, key: str, end: End) -> set[str]:
        """Returns the files and links of that end which belong to the change."""
        change = self.by_key[key]
        if change.kind == "package":
            return end.paths_of(change.name)
        if key == FILES and end.files_layer:
            return set(filter(end.tree.is_file_or_link, end.files_layer.rows))
        return set()

    def size(self, key: str, end: End) -> int:
        if (key, end) not in self._sizes:
            self._sizes[key, end] = sum(end.files.content(path).size for path in self.paths(key, end))
        return self._sizes[key, end]

    def _search_order(self, key: str) -> tuple[bool, int]:
        """The foundation comes first and the largest packages next, so that few trials have to copy those."""
        size_class = self.size(key, self.bad) // _LARGE_PACKAGE_BYTES
        return key != FOUNDATION, -size_class

    def _add_foundation(self) -> None:
        good, bad = self.good, self.bad
        old_steps, new_steps = _describe_post_install(good), _describe_post_install(bad)
        if self._same_foundation:
            # The steps may have read any file, so their layers stay with the image that they ran in.
            if good.post_install != bad.post_install:
                self.by_key[FOUNDATION] = _change("post_install", "steps", old_steps, new_steps)
        elif good.manifest.layers != bad.manifest.layers:
            old, new = _describe_foundation(good), _describe_foundation(bad)
            self.by_key[FOUNDATION] = _change("foundation", "base", old, new)
            self.carried += changes_between("system", good.manifest.inventory.system, bad.manifest.inventory.system)
            self.carried += changes_between("post_install", {"steps": old_steps.text}, {"steps": new_steps.text})

    def _add_packages(self) -> None:
        changes = list(self._differing_packages())
        for end in (self.good, self.bad):
            # Naming all RECORDs first lets the reader get them in one pass over each layer.
            packages = [end.packages[change.name] for change in changes if change.name in end.packages]
            end.reader.expect(end.files.content(package.record) for package in packages if package.has_record)
        for change in changes:
            if self._moves_with_foundation(change.name):
                self._carry(change)
                self._package_keys[change.name] = FOUNDATION
                continue
            key = key_of(change)
            self.by_key[key] = change
            self._package_keys[change.name] = key
            if not self._can_be_moved(change.name):
                self._ensure_foundation_change()
                self._ties += both_ways(key, FOUNDATION)

    def _differing_packages(self) -> Iterator[Change]:
        old, new = self.good.manifest.inventory.packages, self.bad.manifest.inventory.packages
        for name in sorted(old.keys() | new.keys()):
            if old.get(name) != new.get(name):
                yield Change("package", name, old.get(name), new.get(name))
            elif rebuild := self._rebuild(name, old[name]):
                yield rebuild

    def _rebuild(self, name: str, version: str) -> Change | None:
        """Returns a change if the ends have different builds of the same version."""
        for old, new in zip(self.good.build_hashes(name), self.bad.build_hashes(name), strict=True):
            if old and new and old != new:
                return _change("package", name, _Described(version, old), _Described(version, new))
        return None

    def _moves_with_foundation(self, name: str) -> bool:
        """The base's own packages move with it. So does a wheel that differs only in the Python it is built for."""
        if self._same_foundation:
            return False
        old, new = self.good.packages.get(name), self.bad.packages.get(name)
        if old and new and old.version == new.version and self.good.python != self.bad.python:
            return True
        if old and not self.good.is_from_foundation(old):
            return False
        return not new or self.bad.is_from_foundation(new)

    def _can_be_moved(self, name: str) -> bool:
        for own, other in ((self.good, self.bad), (self.bad, self.good)):
            package = own.packages.get(name)
            if not package:
                continue
            if not other.site:
                return False
            # A package of the OS has no RECORD. It needs none if both images have it, perhaps hidden by a wheel.
            is_in_both = package.info and other.tree.get(package.info)
            if not (package.has_record or is_in_both):
                return False
        return True

    def _carry(self, change: Change) -> None:
        self._ensure_foundation_change()
        self.carried.append(change)

    def _ensure_foundation_change(self) -> None:
        """Even if the foundations are the same, FOUNDATION is needed for what can move only with the whole image."""
        if FOUNDATION not in self.by_key:
            self.by_key[FOUNDATION] = Change("image", "layers", self.good.manifest.id[:12], self.bad.manifest.id[:12])

    def _add_files(self) -> None:
        if not (self.good.foundation and self.bad.foundation):
            return
        old, new = _files_layer_id(self.good), _files_layer_id(self.bad)
        if old != new:
            self.by_key[FILES] = Change("files", "files", old, new)

    def _settings(self) -> Iterator[Change]:
        good, bad = self.good.manifest, self.bad.manifest
        yield from changes_between("env", good.content.env, bad.content.env)
        yield from changes_between("config", _configuration(good.config), _configuration(bad.config))

    def _add_setting(self, change: Change) -> None:
        ties = list(self._ties_of_setting(change))
        # The base's ENV and `activate` set such values, and a manifest cannot tell them from those of the matrix.
        needs_foundation = change.name == "User" or any(FOUNDATION in tie for tie in ties)
        if needs_foundation and not self._same_foundation and FOUNDATION in self.by_key:
            self._carry(change)
        else:
            self.by_key[key_of(change)] = change
            self._ties += ties

    def _ties_of_setting(self, change: Change) -> Iterator[Tie]:
        """If a value names a path that only its own image has, it needs the change that brings that path."""
        for own, other, value in ((self.good, self.bad, change.old), (self.bad, self.good, change.new)):
            for path in _ABSOLUTE_PATH.findall(value or ""):
                if not _exists(own, path) or _exists(other, path):
                    continue
                if source := self._change_that_brings(own.tree.real(path), own):
                    yield same_side(key_of(change), source, is_new=own is self.bad)

    def _change_that_brings(self, path: str, end: End) -> str | None:
        if not end.has_in_foundation(path):
            for key in self.by_key:
                # With another Python, a package would be moved to other paths.
                if key != FILES and not self.good.is_laid_out_like(self.bad):
                    continue
                if any(is_inside(file, path) for file in self.paths(key, end)):
                    return key
        return FOUNDATION if FOUNDATION in self.by_key else None

    def _ties_of_moved_files(self) -> Iterator[Tie]:
        """A file may pass from one package to another, as from opencv-python to opencv-python-headless."""
        old_owners: dict[str, str] = {}
        for key in self.by_key:
            lost = self.paths(key, self.good) - self.paths(key, self.bad)
            old_owners |= dict.fromkeys(lost, key)
        for key in self.by_key:
            gained = self.paths(key, self.bad) - self.paths(key, self.good)
            for old_owner in {old_owners[path] for path in gained & old_owners.keys()}:
                yield from both_ways(key, old_owner)

    def _ties_of_overwritten_files(self) -> Iterator[Tie]:
        """`files` may overwrite a package's file, and then no image has that file as the package made it."""
        if FILES not in self.by_key:
            return
        for end in (self.good, self.bad):
            copied = self.paths(FILES, end)
            for key in self.by_key:
                if not copied.isdisjoint(self.paths(key, end)):
                    yield from both_ways(key, FILES)

    def _ties_of_packages(self) -> Iterator[Tie]:
        good, bad = self.good, self.bad
        change_of = self._package_keys.get
        foundation_differs = FOUNDATION in self.by_key and not self._same_foundation
        foundation = FOUNDATION if foundation_differs else None
        old, new = Installed(good.target, good.packages), Installed(bad.target, bad.packages)
        yield from RequirementTies(old, new, change_of, foundation).find()
        yield from vendor_ties(good.manifest, bad.manifest, change_of, foundation)


def _have_same_foundation(good: End, bad: End) -> bool:
    return bool(good.foundation) and good.foundation == bad.foundation and good.is_laid_out_like(bad)


def _exists(end: End, path: str) -> bool:
    return end.tree.get(end.tree.real(path)) is not None


def _files_layer_id(end: End) -> str | None:
    return end.files_layer.layer[:12] if end.files_layer else None


def _configuration(config: Mapping[str, object]) -> dict[str, object]:
    return {key: config[key] for key in _CONFIGURATION if key in config}


def _change(kind: str, name: str, old: _Described, new: _Described) -> Change:
    """The hashes are shown only if the texts are the same."""
    if old.text != new.text:
        return Change(kind, name, old.text, new.text)
    return Change(kind, name, f"{old.text} (files {old.digest[:8]})", f"{new.text} (files {new.digest[:8]})")


def _describe_foundation(end: End) -> _Described:
    inventory, annotations = end.manifest.inventory, end.manifest.annotations
    base = annotations.base.image if annotations.base else annotations.captured_from
    parts = [base] if base else []
    if inventory.sdk:
        parts.append(f"SDK {inventory.sdk}")
    if inventory.python:
        parts.append(f"Python {inventory.python}")
    return _Described(", ".join(parts), digest_of(end.foundation or end.manifest.layers))


def _describe_post_install(end: End) -> _Described:
    commands = [_without_shell(step) for step, _ in end.post_install]
    return _Described("; ".join(commands) or None, digest_of(end.post_install))


def _without_shell(step: str) -> str:
    """An image's history has each command as `/bin/sh -c COMMAND`."""
    with suppress(ValueError, IndexError):
        words = shlex.split(step.removesuffix(" # buildkit"))
        if words[-2] == "-c":
            return words[-1]
    return step
