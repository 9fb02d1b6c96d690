"""Locks one cell's Python packages, and brings locked wheels into the store."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache

from packaging.requirements import InvalidRequirement, Requirement

from envbuild.downloads.sources import source_for
from envbuild.errors import Refused
from envbuild.foundation.foundations import Foundations
from envbuild.matrix.builds import settings_request, was_built_with_same_variables
from envbuild.matrix.labels import entry_label
from envbuild.model.cell import Spec
from envbuild.model.lock import BuiltFrom, Foundation, LockedWheel
from envbuild.model.names import package_name
from envbuild.model.packages import Package
from envbuild.packages.candidates import Finder
from envbuild.packages.cell_requirements import CellRequirements
from envbuild.packages.direct_packages import DirectPackages, IsReusable
from envbuild.packages.needs import MATRIX, Need
from envbuild.packages.project_sources import ProjectSource, ProjectSources
from envbuild.packages.project_wheels import ProjectWheels
from envbuild.packages.resolver import Resolution, Resolver
from envbuild.packages.source_build import SourceBuilder
from envbuild.packages.target import Target
from envbuild.packages.wheelhouse import Wheelhouse
from envbuild.progress import Progress


class WheelLocker:
    def __init__(
        self,
        spec: Spec,
        target: Target,
        wheelhouse: Wheelhouse,
        sources: ProjectSources,
        builder: SourceBuilder,
        progress: Progress,
    ) -> None:
        self.target = target
        self._spec = spec
        self._wheelhouse = wheelhouse
        self._sources = sources
        self._progress = progress
        self._requirements = CellRequirements(spec, target)
        self._projects = ProjectWheels(spec, wheelhouse, builder, self._resolve_build_tools)
        self._direct_packages = DirectPackages(spec, target, wheelhouse, sources, self._projects)
        # The wheels of the direct packages, by name. They are added one by one, and a later build may use them.
        self._direct_wheels: dict[str, LockedWheel] = {}
        # The cell's wheels of the stack's own packages, such as torch. An extension must be built against these.
        self._framework: dict[str, LockedWheel] = {}

    @classmethod
    def for_cell(cls, foundations: Foundations, spec: Spec, foundation: Foundation, python: str) -> "WheelLocker":
        session = foundations.session
        downloader = foundations.downloader
        return cls(
            spec=spec,
            target=Target.of(foundations.python(spec, foundation, python)),
            wheelhouse=session.once.do("wheelhouse", lambda: Wheelhouse(downloader)),
            sources=session.once.do("project sources", lambda: ProjectSources(downloader, session.progress)),
            builder=SourceBuilder(foundations, spec, foundation, python),
            progress=session.progress,
        )

    def lock(
        self,
        previous: Sequence[LockedWheel],
        upgraded: Collection[str],
        *,
        same_foundation: bool,
        elsewhere: Sequence[LockedWheel] = (),
    ) -> Resolution:
        """Keeps the `previous` wheels where they still fit, except those of the `upgraded` packages.

        `elsewhere` are the wheels of the lock's other cells. A new cell gets their commits and their URLs' files.
        """
        kept = [wheel for wheel in previous if wheel.name not in upgraded]
        shared = [wheel for wheel in elsewhere if wheel.name not in upgraded and wheel.given]
        self._framework = self._framework_among(kept)
        resolution = self._lock_once(kept, shared, same_foundation=same_foundation)
        warnings = list(resolution.warnings)

        # If nothing pins the framework, its version is known only now. A build may have used another version.
        self._framework = self._framework_among(resolution.wheels)
        if any(map(self._was_built_with_another_framework, resolution.wheels)):
            resolution = self._lock_once(resolution.wheels, shared, same_foundation=True)
            warnings += resolution.warnings

        warnings += [_version_warning(wheel) for wheel in resolution.wheels if _may_have_wrong_version(wheel)]
        for warning in warnings:
            self._progress.warn(warning)
        return resolution

    def _framework_among(self, wheels: Sequence[LockedWheel]) -> dict[str, LockedWheel]:
        stack_packages = self._requirements.stack_packages
        return {wheel.name: wheel for wheel in wheels if wheel.name in stack_packages and not wheel.built_from}

    def _lock_once(
        self, kept: Sequence[LockedWheel], shared: Sequence[LockedWheel], *, same_foundation: bool
    ) -> Resolution:
        def is_reusable(wheel: LockedWheel, entry: Package) -> bool:
            # A wheel that was built in one foundation may not load in another.
            if wheel.built_from and not (same_foundation and wheel in kept):
                return False
            return self._is_build_current(wheel, entry)

        direct_needs = self._lock_direct_packages([*kept, *shared], is_reusable)
        pins = {}
        for wheel in kept:
            if not wheel.entry and is_reusable(wheel, self._requirements.entry(wheel.name)):
                pins[wheel.name] = wheel
        finder = self._finder(pins, preferred_versions={wheel.name: wheel.version for wheel in kept})
        protected = [Need(name, "the base") for name in self.target.packages if finder.is_protected(name)]
        roots = [*self._requirements.axes, *self._requirements.requested, *direct_needs, *protected]
        return self._resolve(finder, roots, self._requirements.constraints, kept)

    def _is_build_current(self, wheel: LockedWheel, entry: Package) -> bool:
        """Tells whether a build would still get the same variables, settings and tools. True for a downloaded wheel."""
        build = wheel.built_from
        if not build:
            return True
        if not was_built_with_same_variables(self._spec, build) or build.settings != settings_request(entry):
            return False
        for need in self._requirements.build_constraints(entry):
            if need.name in build.requires and not need.allows(build.requires[need.name]):
                return False
        for tool in build.tools:
            if tool.name in self._direct_wheels and self._direct_wheels[tool.name].sha256 != tool.sha256:
                return False
        return not self._was_built_with_another_framework(wheel)

    def _was_built_with_another_framework(self, wheel: LockedWheel) -> bool:
        if not wheel.built_from:
            return False
        for name, version in wheel.built_from.requires.items():
            if name in self._framework and self._framework[name].version != version:
                return True
        return False

    def _lock_direct_packages(self, pins: Sequence[LockedWheel], is_reusable: IsReusable) -> list[Need]:
        """Gets a wheel for each entry with a path, URL or repository. Returns a need for each of them."""
        needs = []
        # Prebuilt wheels come first, so that any build can use them.
        for entry in sorted(self._direct_packages.entries, key=lambda entry: not entry.is_wheel):
            if entry.name and package_name(entry.name) in self._spec.removed:
                continue
            wheel = self._direct_packages.wheel(entry, pins, is_reusable)
            if wheel.name in self._spec.removed:
                self._progress.warn(f"{wheel.entry} gives {wheel.name}, which `remove` names, so it is not installed")
                continue
            self._add_direct_wheel(wheel, entry)
            needs.append(Need(wheel.name, MATRIX, extras=frozenset(map(package_name, entry.extras))))
        for need in needs:
            self._refuse_unused_settings(self._direct_wheels[need.name])
        return needs

    def _add_direct_wheel(self, wheel: LockedWheel, entry: Package) -> None:
        """If two entries give one package, `packages` wins over a requirements file. Otherwise the later entry wins."""
        earlier = self._direct_wheels.get(wheel.name)
        if earlier and earlier.entry != wheel.entry:
            earlier_entry = self._requirements.entries[wheel.name]
            if self._is_in_matrix(earlier_entry) and not self._is_in_matrix(entry):
                self._warn_given_twice(used=earlier, unused=wheel)
                return
            self._warn_given_twice(used=wheel, unused=earlier)
        self._direct_wheels[wheel.name] = wheel
        self._requirements.entries[wheel.name] = entry

    def _is_in_matrix(self, entry: Package) -> bool:
        """Tells whether a direct entry is in the matrix's own `packages`, and not only in a requirements file."""
        labels = [entry_label(other) for other in self._spec.settings.packages if not other.require]
        return entry_label(entry) in labels

    def _warn_given_twice(self, *, used: LockedWheel, unused: LockedWheel) -> None:
        self._progress.warn(f"{used.name} is given twice; {used.entry} is used, and not {unused.entry}")

    def _refuse_unused_settings(self, wheel: LockedWheel) -> None:
        """A project's name may be known only after its build. That is too late for the settings in another entry."""
        if not wheel.built_from:
            return
        direct_entry = self._requirements.entries[wheel.name]
        for entry in self._requirements.require_entries(wheel.name):
            for key in ("build_env", "config_settings", "network"):
                value = getattr(entry, key)
                if value and value != getattr(direct_entry, key):
                    message = (
                        f"{wheel.entry} gives {wheel.name}, and would be built without the `{key}`"
                        f" of the other entry for {wheel.name}."
                    )
                    hint = "Put the path, URL or repository and the build settings in one entry of `packages`."
                    raise Refused("unused-settings", message, hint)

    def _finder(self, pins: Mapping[str, LockedWheel], preferred_versions: Mapping[str, str]) -> Finder:
        return Finder(
            spec=self._spec,
            target=self.target,
            index=self._wheelhouse.index,
            entries=self._requirements.entries,
            pins=pins,
            direct_wheels=dict(self._direct_wheels),
            preferred_versions=preferred_versions,
        )

    def _resolve(
        self, finder: Finder, roots: list[Need], constraints: list[Need], previous: Sequence[LockedWheel]
    ) -> Resolution:
        @cache
        def build(name: str, file: str, sha256: str) -> LockedWheel:
            source = ProjectSource.stored(file, sha256, self._wheelhouse.store)
            return self._projects.build(source, self._requirements.entry(name), _build_of_archive(sha256, previous))

        resolver = Resolver(
            finder=finder, wheelhouse=self._wheelhouse, constraints=constraints, fetch=self.fetch, build=build
        )
        return resolver.resolve(roots)

    def _resolve_build_tools(
        self, project: str, entry: Package, build_requires: list[str], previous_build: BuiltFrom | None
    ) -> list[LockedWheel]:
        try:
            requirements = list(filter(self.target.applies, map(Requirement, build_requires)))
        except InvalidRequirement as error:
            message = f"{project} has an invalid build requirement: {error}"
            raise Refused("bad-source", message, "Correct that requirement in the project.") from None
        needs = [Need.of(requirement, f"building {project}") for requirement in requirements]

        previous_tools = previous_build.tools if previous_build else []
        pins = {}
        for tool in previous_tools:
            if not tool.entry and self._is_build_current(tool, self._requirements.entry(tool.name)):
                pins[tool.name] = tool
        pins |= {name: wheel for name, wheel in self._framework.items() if not wheel.entry}
        finder = self._finder(pins, preferred_versions=previous_build.requires if previous_build else {})
        return self._resolve(finder, needs, self._requirements.build_constraints(entry), previous_tools).wheels

    def fetch(self, wheel: LockedWheel) -> None:
        """Brings a locked wheel into the store, with its source and its build tools if it has any."""
        if self._is_stored(wheel):
            return
        if wheel.built_from:
            self._fetch_built(wheel, wheel.built_from)
        elif wheel.entry:
            self._direct_packages.fetch_prebuilt(wheel)
        else:
            self._fetch_from_index(wheel, wheel.file, wheel.sha256)

    def _fetch_built(self, wheel: LockedWheel, build: BuiltFrom) -> None:
        for tool in build.tools:
            self.fetch(tool)
        # If the wheel must be built again, it needs the same tools, and no index has the direct ones.
        self._direct_wheels |= {tool.name: tool for tool in build.tools if tool.entry}
        if wheel.entry:
            entry = self._direct_packages.entry_of(wheel)
            source = self._sources.of(self._spec, entry, build)
        else:
            entry = self._requirements.entry(wheel.name)
            self._fetch_from_index(wheel, build.file, build.sha256)
            source = ProjectSource.stored(build.file, build.sha256, self._wheelhouse.store)
        if not self._is_stored(wheel):
            self._projects.rebuild(source, entry, wheel)

    def _fetch_from_index(self, wheel: LockedWheel, file: str, sha256: str) -> None:
        self._wheelhouse.fetch_locked(source_for(self._spec, wheel.source), wheel.name, file, sha256)

    def _is_stored(self, wheel: LockedWheel) -> bool:
        return all(self._wheelhouse.store.is_intact(file.sha256) for file in wheel.files)


def _build_of_archive(sha256: str, wheels: Sequence[LockedWheel]) -> BuiltFrom | None:
    for wheel in wheels:
        if wheel.built_from and wheel.built_from.sha256 == sha256:
            return wheel.built_from
    return None


def _may_have_wrong_version(wheel: LockedWheel) -> bool:
    """A build that finds no git tag usually makes up a version, such as 0.0.0."""
    build = wheel.built_from
    if not build:
        return False
    if wheel.version == "0.0.0":
        return True
    return build.read_tags and build.git is not None and not build.git.tags


def _version_warning(wheel: LockedWheel) -> str:
    return (
        f"{wheel.name} was built as version {wheel.version}. If it takes its version from git, it needs"
        " a tag in its history and git in `system`, or else its version in `build_env`"
    )
