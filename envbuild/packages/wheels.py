"""Locks one cell's Python packages, and brings locked ones into the store."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import product

from packaging.requirements import InvalidRequirement, Requirement

from envbuild.downloads.sources import source_for
from envbuild.errors import Refused
from envbuild.matrix.builds import saw_variables, settings_request
from envbuild.matrix.labels import entry_label
from envbuild.model.cell import Spec
from envbuild.model.lock import BuiltFrom, LockedWheel
from envbuild.model.names import package_name
from envbuild.model.packages import Package
from envbuild.packages.candidates import Finder
from envbuild.packages.direct_packages import GivenPackages
from envbuild.packages.needs import Need, axis_needs
from envbuild.packages.project_sources import ProjectSource, ProjectSources
from envbuild.packages.project_wheels import ProjectWheels
from envbuild.packages.resolver import Resolution, Resolver
from envbuild.packages.source_build import SourceBuilder
from envbuild.packages.target import Target
from envbuild.packages.wheelhouse import Wheelhouse
from envbuild.progress import Progress


@dataclass
class WheelLocker:
    spec: Spec
    target: Target
    wheelhouse: Wheelhouse
    sources: ProjectSources
    builder: SourceBuilder
    progress: Progress
    # By name, what the matrix gives by its place. It grows in the matrix's order, and builds may use it.
    _fixed: dict[str, LockedWheel] = field(default_factory=dict)
    # The cell's wheels of the stack's own packages. An extension must be built against those.
    _framework: dict[str, LockedWheel] = field(default_factory=dict)

    @cached_property
    def _projects(self) -> ProjectWheels:
        return ProjectWheels(self.spec, self.wheelhouse, self.builder, self._tools)

    @cached_property
    def _given(self) -> GivenPackages:
        return GivenPackages(self.spec, self.target, self.wheelhouse, self.sources, self._projects)

    @cached_property
    def _asked(self) -> list[tuple[Requirement, Package]]:
        parsed = ((Requirement(entry.require), entry) for entry in self.spec.packages if entry.require)
        return [(requirement, entry) for requirement, entry in parsed if self.target.applies(requirement)]

    @cached_property
    def _entries(self) -> dict[str, Package]:
        """Of several entries for one name, the one that says most."""

        def weight(pair: tuple[Requirement, Package]) -> tuple[bool, ...]:
            entry = pair[1]
            return bool(settings_request(entry)), bool(entry.source), not entry.deps, bool(entry.hashes)

        return {package_name(requirement.name): entry for requirement, entry in sorted(self._asked, key=weight)}

    def _entry(self, name: str) -> Package:
        return self._entries.get(name) or Package(require=name)

    @cached_property
    def _axes(self) -> list[Need]:
        return axis_needs(self.spec.axis_pins)

    @cached_property
    def _constraints(self) -> list[Need]:
        limits = (Requirement(text) for text in self.spec.constraints)
        return [Need.of(limit, "a constraint") for limit in limits if self.target.applies(limit)]

    @cached_property
    def _own(self) -> set[str]:
        return set(map(package_name, self.spec.stack.packages))

    def _build_limits(self, entry: Package) -> list[Need]:
        """The cell's versions hold for the stack's own packages, and for a bare name in `build_requires`."""
        bare = {package_name(one.name) for one in map(Requirement, entry.build_requires) if not one.specifier}
        asked = (Need.of(requirement, "the matrix") for requirement, _ in self._asked)
        return [*self._axes, *(need for need in (*self._constraints, *asked) if need.name in self._own | bare)]

    def _was_built_alike(self, wheel: LockedWheel, entry: Package) -> bool:
        origin = wheel.built_from
        if not origin:
            return True
        tools = origin.requires
        return (
            saw_variables(self.spec, origin)
            and origin.settings == settings_request(entry)
            and all(need.admits(tools[need.name]) for need in self._build_limits(entry) if need.name in tools)
            and all(self._fixed.get(tool.name, tool).sha256 == tool.sha256 for tool in origin.tools)
            and not self._used_another_framework(wheel)
        )

    def _used_another_framework(self, wheel: LockedWheel) -> bool:
        used = wheel.built_from.requires if wheel.built_from else {}
        return any(used.get(name, own.version) != own.version for name, own in self._framework.items())

    def lock(
        self,
        previous: Sequence[LockedWheel],
        upgraded: Collection[str],
        *,
        same_foundation: bool,
        elsewhere: Sequence[LockedWheel] = (),
    ) -> Resolution:
        """`elsewhere` are the wheels of the lock's other cells, whose commits and URLs' files a new cell shares."""
        kept = [wheel for wheel in previous if wheel.name not in upgraded]
        others = [wheel for wheel in elsewhere if wheel.name not in upgraded and wheel.given]
        self._framework = self._own_among(kept)
        resolution = self._lock(kept, others, same_foundation)

        # Where nothing pins the framework, its version is known only now.
        self._framework = self._own_among(resolution.wheels)
        warnings = resolution.warnings
        if any(map(self._used_another_framework, resolution.wheels)):
            resolution = self._lock(resolution.wheels, others, same_foundation=True)
        for warning in (*warnings, *resolution.warnings, *filter(None, map(_doubt_about_version, resolution.wheels))):
            self.progress.warn(warning)
        return resolution

    def _own_among(self, wheels: Sequence[LockedWheel]) -> dict[str, LockedWheel]:
        return {wheel.name: wheel for wheel in wheels if wheel.name in self._own and not wheel.built_from}

    def _lock(self, kept: Sequence[LockedWheel], others: Sequence[LockedWheel], same_foundation: bool) -> Resolution:
        def still_holds(wheel: LockedWheel, entry: Package) -> bool:
            # A wheel built in one foundation may not load in another.
            loads = not wheel.built_from or (same_foundation and wheel in kept)
            return loads and self._was_built_alike(wheel, entry)

        given = self._fix_given([*kept, *others], still_holds)
        pins = {wheel.name: wheel for wheel in kept if not wheel.entry and still_holds(wheel, self._entry(wheel.name))}
        finder = self._finder(pins, liked={wheel.name: wheel.version for wheel in kept})
        roots = [
            *self._axes,
            *(Need.of(requirement, "the matrix") for requirement, _ in self._asked),
            *given,
            *(Need(name, "the base") for name in self.target.packages if finder.is_protected(name)),
        ]
        return self._resolve(finder, roots, self._constraints, kept)

    def _fix_given(
        self, pins: Sequence[LockedWheel], still_holds: Callable[[LockedWheel, Package], bool]
    ) -> list[Need]:
        needs = []
        # Ready-made wheels come first, so that any build can use them.
        for entry in sorted(self._given.entries, key=lambda entry: not entry.is_wheel):
            if package_name(entry.name or "") in self.spec.removed:
                continue
            wheel = self._given.wheel(entry, pins, still_holds)
            if wheel.name in self.spec.removed:
                self.progress.warn(f"{wheel.entry} gives {wheel.name}, which `remove` names, so it is not installed")
                continue
            self._fix(wheel, entry)
            needs.append(Need(wheel.name, "the matrix", extras=frozenset(map(package_name, entry.extras))))
        for need in needs:
            self._require_settings_used(self._fixed[need.name])
        return needs

    def _fix(self, wheel: LockedWheel, entry: Package) -> None:
        """Of two entries for one package, the matrix's counts before a requirements file's, and else the later."""
        earlier, own = self._fixed.get(wheel.name, wheel), self.spec.settings.packages
        if earlier.entry != wheel.entry:
            is_overruled = _is_among(self._entries[wheel.name], own) and not _is_among(entry, own)
            used, unused = (earlier, wheel) if is_overruled else (wheel, earlier)
            self.progress.warn(f"{wheel.name} is given twice; {used.entry} is used, and not {unused.entry}")
            if is_overruled:
                return
        self._fixed[wheel.name], self._entries[wheel.name] = wheel, entry

    def _require_settings_used(self, wheel: LockedWheel) -> None:
        """A project with no `name` tells it only when built, too late for the settings of an entry with that name."""
        given = self._entries[wheel.name]
        named = (entry for requirement, entry in self._asked if package_name(requirement.name) == wheel.name)
        for entry, key in product(named, ("build_env", "config_settings", "network")):
            if wheel.built_from and getattr(entry, key) and getattr(entry, key) != getattr(given, key):
                message = f"{wheel.entry} gives {wheel.name}, and would be built without that entry's `{key}`."
                raise Refused("unused-settings", message, "Put the place and the settings in one entry of `packages`.")

    def _finder(self, pins: Mapping[str, LockedWheel], liked: Mapping[str, str]) -> Finder:
        finder = Finder(self.spec, self.target, self.wheelhouse.index, self._entries, pins)
        finder.fixed, finder.liked = dict(self._fixed), dict(liked)
        return finder

    def _resolve(
        self, finder: Finder, roots: list[Need], constraints: list[Need], kept: Sequence[LockedWheel]
    ) -> Resolution:
        @cache
        def build(name: str, file: str, sha256: str) -> LockedWheel:
            before = next((one.built_from for one in kept if one.built_from and one.built_from.sha256 == sha256), None)
            source = ProjectSource.stored(file, sha256, self.wheelhouse.store)
            return self._projects.build(source, self._entry(name), before)

        resolver = Resolver(finder, self.target, self.wheelhouse, self._entries, constraints, self.fetch, build)
        return resolver.resolve(roots)

    def _tools(
        self, project: str, entry: Package, requirements: list[str], before: BuiltFrom | None
    ) -> list[LockedWheel]:
        try:
            asked = [requirement for requirement in map(Requirement, requirements) if self.target.applies(requirement)]
        except InvalidRequirement as error:
            message = f"{project} has an invalid build requirement: {error}"
            raise Refused("bad-source", message, "Correct it.") from None
        used = before.tools if before else []
        pins = {
            tool.name: tool for tool in used if not tool.entry and self._was_built_alike(tool, self._entry(tool.name))
        }
        pins |= {name: wheel for name, wheel in self._framework.items() if not wheel.entry}
        finder = self._finder(pins, liked=before.requires if before else {})
        needs = [Need.of(requirement, f"building {project}") for requirement in asked]
        return self._resolve(finder, needs, self._build_limits(entry), used).wheels

    def fetch(self, wheel: LockedWheel) -> None:
        """Brings the wheel into the store, with all that the lock keeps with it."""
        store, origin = self.wheelhouse.store, wheel.built_from
        if all(store.is_intact(file.sha256) for file in wheel.files):
            return
        if origin:
            self._fetch_built(wheel, origin)
        elif wheel.entry:
            self._given.fetch_ready_made(wheel)
        else:
            self.wheelhouse.fetch_locked(source_for(self.spec, wheel.source), wheel.name, wheel.file, wheel.sha256)

    def _fetch_built(self, wheel: LockedWheel, origin: BuiltFrom) -> None:
        for tool in origin.tools:
            self.fetch(tool)
        self._fixed |= {tool.name: tool for tool in origin.tools if tool.entry}
        if wheel.entry:
            entry = self._given.entry_of(wheel)
            source = self.sources.of(self.spec, entry, origin)
        else:
            entry = self._entry(wheel.name)
            self.wheelhouse.fetch_locked(source_for(self.spec, wheel.source), wheel.name, origin.file, origin.sha256)
            source = ProjectSource.stored(origin.file, origin.sha256, self.wheelhouse.store)
        if not all(self.wheelhouse.store.is_intact(file.sha256) for file in wheel.files):
            self._projects.restore(source, entry, wheel)


def _is_among(entry: Package, entries: Sequence[Package]) -> bool:
    return any(not other.require and entry_label(other) == entry_label(entry) for other in entries)


def _doubt_about_version(wheel: LockedWheel) -> str | None:
    origin = wheel.built_from
    found_no_tag = origin and origin.read_tags and origin.git and not origin.git.tags
    if not origin or not (found_no_tag or wheel.version == "0.0.0"):
        return None
    return (
        f"{wheel.name} was built as version {wheel.version}. If it takes its version from git, it needs"
        " a tag in its history and git in `system`, or else its version in `build_env`"
    )
