"""What differs between GOOD and BAD, as changes that can be applied one by one, and the ties between them."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress

from envbuild.bisection.end import End
from envbuild.bisection.requirements import Installed, RequirementTies
from envbuild.bisection.ties import Selection, Tie, Ties, both_ways, same_side
from envbuild.bisection.vendor_ties import vendor_ties
from envbuild.foundation.file_tree import is_inside
from envbuild.model.difference import Change, changes_between
from envbuild.model.document import digest_of

# The keys of two changes. Those of the others are made by `key_of`.
# FOUNDATION is the choice of the image to start from, so it stands for all that cannot be moved alone.
FOUNDATION, FILES = "foundation", "files"
# The rest of a run configuration makes no difference to a check.
_CONFIGURATION = ("Entrypoint", "User", "WorkingDir")
_HEAVY_BYTES = 16 << 20
_ABSOLUTE_PATH = re.compile(r"""(?<![^\s:=,"'])/[^\s:,"']+""")


def key_of(change: Change) -> str:
    return f"{change.kind} {change.name}"


class Changes:
    def __init__(self, good: End, bad: End) -> None:
        self.good, self.bad = good, bad
        self.by_key: dict[str, Change] = {}
        # What moves with FOUNDATION, and is no change of its own.
        self.carried: list[Change] = []
        self._ties: list[Tie] = []
        self._package_keys: dict[str, str] = {}
        self._sizes: dict[tuple[str, End], int] = {}
        self._is_one_foundation = bool(good.foundation) and good.foundation == bad.foundation
        self._is_one_foundation &= good.is_laid_out_like(bad)

        self._add_foundation()
        self._add_packages()
        self._add_files()
        for change in self._settings():
            self._add_setting(change)
        self.ties = Ties(self._in_order(), [*self._ties, *self._ties_of_paths(), *self._ties_of_packages()])

    def listed(self, selection: Selection) -> list[Change]:
        return [change for key, change in self.by_key.items() if key in selection]

    def paths(self, key: str, end: End) -> set[str]:
        """The files and links that a change takes out of that end, or puts into the other."""
        change = self.by_key[key]
        if change.kind == "package":
            return end.paths_of(change.name)
        if key != FILES or not end.files_layer:
            return set()
        return {path for path in end.files_layer.rows if end.tree.get(path) and not end.tree.is_folder(path)}

    def size(self, key: str, end: End) -> int:
        if (key, end) not in self._sizes:
            self._sizes[key, end] = sum(end.files.content(path).size for path in self.paths(key, end))
        return self._sizes[key, end]

    def _in_order(self) -> list[str]:
        """With the foundation and the heaviest packages side by side, few trials have to copy those."""
        return sorted(self.by_key, key=lambda key: (key != FOUNDATION, -(self.size(key, self.bad) // _HEAVY_BYTES)))

    def _add_foundation(self) -> None:
        good, bad = self.good, self.bad
        if self._is_one_foundation and good.post_install != bad.post_install:
            # Its steps may have read anything, so their layers stay with the image that they ran in.
            self.by_key[FOUNDATION] = _told_apart("post_install", "steps", *map(_post_install, (good, bad)))
        elif not self._is_one_foundation and good.manifest.layers != bad.manifest.layers:
            self.by_key[FOUNDATION] = _told_apart("foundation", "base", *map(_foundation, (good, bad)))
            self.carried += changes_between("system", good.manifest.inventory.system, bad.manifest.inventory.system)
            steps = [{"steps": _post_install(end)[0]} for end in (good, bad)]
            self.carried += changes_between("post_install", *steps)

    def _add_packages(self) -> None:
        changes = list(self._differing_packages())
        for end in (self.good, self.bad):
            packages = [end.packages[change.name] for change in changes if change.name in end.packages]
            end.reader.expect(end.files.content(package.record) for package in packages if package.has_record)
        for change in changes:
            if self._is_carried(change.name):
                self._carry(change)
                self._package_keys[change.name] = FOUNDATION
            else:
                self.by_key[key_of(change)] = change
                self._package_keys[change.name] = key_of(change)
                if not self._can_be_moved(change.name):
                    self._require_foundation()
                    self._ties += both_ways(key_of(change), FOUNDATION)

    def _differing_packages(self) -> Iterator[Change]:
        old, new = self.good.manifest.inventory.packages, self.bad.manifest.inventory.packages
        for name in sorted(old.keys() | new.keys()):
            if old.get(name) != new.get(name):
                yield Change("package", name, old.get(name), new.get(name))
                continue
            builds = zip(self.good.builds_of(name), self.bad.builds_of(name), strict=True)
            if hashes := next(((one, other) for one, other in builds if one and other and one != other), None):
                yield _told_apart("package", name, (old[name], hashes[0]), (new[name], hashes[1]))

    def _is_carried(self, name: str) -> bool:
        """The base's own packages change with the base. So does a wheel that is only built for another Python."""
        if self._is_one_foundation:
            return False
        having = [(end, end.packages[name]) for end in (self.good, self.bad) if name in end.packages]
        is_one_version = len(having) == 2 and having[0][1].version == having[1][1].version
        if is_one_version and self.good.python != self.bad.python:
            return True
        return all(end.is_from_foundation(package) for end, package in having)

    def _can_be_moved(self, name: str) -> bool:
        """A package of the OS has no list of its files. It needs none if both images have it, behind any wheel."""
        for own, other in ((self.good, self.bad), (self.bad, self.good)):
            package = own.packages.get(name)
            if package and not other.site:
                return False
            if package and not package.has_record and not (package.info and other.tree.get(package.info)):
                return False
        return True

    def _carry(self, change: Change) -> None:
        self._require_foundation()
        self.carried.append(change)

    def _require_foundation(self) -> None:
        """On one foundation it is no change. It is listed as one where something can move only with the image."""
        if FOUNDATION not in self.by_key:
            self.by_key[FOUNDATION] = Change("image", "layers", self.good.manifest.id[:12], self.bad.manifest.id[:12])

    def _add_files(self) -> None:
        if not (self.good.foundation and self.bad.foundation):
            return
        old, new = (end.files_layer.layer[:12] if end.files_layer else None for end in (self.good, self.bad))
        if old != new:
            self.by_key[FILES] = Change("files", "files", old, new)

    def _settings(self) -> Iterator[Change]:
        good, bad = self.good.manifest, self.bad.manifest
        yield from changes_between("env", good.content.env, bad.content.env)
        yield from changes_between("config", _configuration(good.config), _configuration(bad.config))

    def _add_setting(self, change: Change) -> None:
        """A value that names a path which only its own image has cannot go without what brought that path."""
        ties = []
        for own, other, value in ((self.good, self.bad, change.old), (self.bad, self.good, change.new)):
            for path in _ABSOLUTE_PATH.findall(value or ""):
                if _has(own, path) and not _has(other, path) and (source := self._source_of(own.tree.real(path), own)):
                    ties.append(same_side(key_of(change), source, is_new=own is self.bad))
        # The base's ENV and `activate` set such variables, and a manifest does not tell them from the matrix's own.
        needs_foundation = change.name == "User" or any(FOUNDATION in tie for tie in ties)
        if needs_foundation and not self._is_one_foundation and FOUNDATION in self.by_key:
            self._carry(change)
        else:
            self.by_key[key_of(change)] = change
            self._ties += ties

    def _source_of(self, path: str, end: End) -> str | None:
        """The change that brings a path."""
        # On another Python, a package's paths are others.
        movable = self.by_key if self.good.is_laid_out_like(self.bad) else self.by_key.keys() & {FILES}
        if not end.has_in_foundation(path):
            for key in movable:
                if any(is_inside(own, path) for own in self.paths(key, end)):
                    return key
        return FOUNDATION if FOUNDATION in self.by_key else None

    def _ties_of_paths(self) -> Iterator[Tie]:
        """A file may pass from one package to another, as from opencv-python to opencv-python-headless."""
        given_up: dict[str, str] = {}
        for key in self.by_key:
            given_up |= dict.fromkeys(self.paths(key, self.good) - self.paths(key, self.bad), key)
        for key in self.by_key:
            taken = self.paths(key, self.bad) - self.paths(key, self.good)
            for giver in {given_up[path] for path in taken & given_up.keys()}:
                yield from both_ways(key, giver)
        # `files` may overwrite a package's file, and then no image has that file as the package made it.
        for end in (self.good, self.bad) if FILES in self.by_key else ():
            copied = self.paths(FILES, end)
            for key in self.by_key:
                if not copied.isdisjoint(self.paths(key, end)):
                    yield from both_ways(key, FILES)

    def _ties_of_packages(self) -> Iterator[Tie]:
        good, bad, change_of = self.good, self.bad, self._package_keys.get
        foundation = FOUNDATION if FOUNDATION in self.by_key and not self._is_one_foundation else None
        old, new = Installed(good.target, good.packages), Installed(bad.target, bad.packages)
        yield from RequirementTies(old, new, change_of, foundation).find()
        yield from vendor_ties(good.manifest, bad.manifest, change_of, foundation)


def _has(end: End, path: str) -> bool:
    return end.tree.get(end.tree.real(path)) is not None


def _configuration(config: Mapping[str, object]) -> dict[str, object]:
    return {key: config[key] for key in _CONFIGURATION if key in config}


def _told_apart(kind: str, name: str, old: tuple[str | None, str], new: tuple[str | None, str]) -> Change:
    """Each side is a text and a hash. The hashes are shown only where the texts are the same."""
    if old[0] != new[0]:
        return Change(kind, name, old[0], new[0])
    return Change(kind, name, f"{old[0]} (files {old[1][:8]})", f"{new[0]} (files {new[1][:8]})")


def _foundation(end: End) -> tuple[str, str]:
    inventory, annotations = end.manifest.inventory, end.manifest.annotations
    base = annotations.base.image if annotations.base else annotations.captured_from
    facts = (base, inventory.sdk and f"SDK {inventory.sdk}", inventory.python and f"Python {inventory.python}")
    return ", ".join(filter(None, facts)), digest_of(end.foundation or end.manifest.layers)


def _post_install(end: End) -> tuple[str | None, str]:
    commands = [_as_written(step) for step, _ in end.post_install]
    return "; ".join(commands) or None, digest_of(end.post_install)


def _as_written(step: str) -> str:
    """An image's history has each command inside the shell's call."""
    with suppress(ValueError, IndexError):
        words = shlex.split(step.removesuffix(" # buildkit"))
        if words[-2] == "-c":
            return words[-1]
    return step
