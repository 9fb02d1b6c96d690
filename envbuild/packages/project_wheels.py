"""Builds a project into a locked wheel, and records all that is needed to build the same wheel again."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass

from envbuild.errors import Refused
from envbuild.matrix.builds import settings_request, variables_request
from envbuild.matrix.merging import required_name
from envbuild.model.cell import Spec
from envbuild.model.lock import BuiltFrom, Editable, LockedFile, LockedWheel
from envbuild.model.packages import Package
from envbuild.packages.project_sources import ProjectSource
from envbuild.packages.source_archive import Layout, read_layout
from envbuild.packages.source_build import SOURCE_FOLDER, BuildInputs, BuildOutput, SourceBuilder
from envbuild.packages.wheelhouse import Wheelhouse

# This is the first release that can make an editable wheel. A base may have an older one.
_EDITABLE_SETUPTOOLS = "setuptools>=64"

# Locks a build's tools. It takes the project's name, its entry, its build requirements and its previous build.
ResolveTools = Callable[[str, Package, list[str], BuiltFrom | None], list[LockedWheel]]


@dataclass(frozen=True)
class ProjectWheels:
    spec: Spec
    wheelhouse: Wheelhouse
    builder: SourceBuilder
    resolve_tools: ResolveTools

    def build(self, source: ProjectSource, entry: Package, previous_build: BuiltFrom | None) -> LockedWheel:
        """Uses the tools of the previous build, where they still fit."""
        return self._build(source, entry, previous_build, env=self.spec.settings.env)

    def rebuild(self, source: ProjectSource, entry: Package, locked: LockedWheel) -> None:
        """Builds a wheel that the store has lost. The result must have the hash that the lock says."""
        build = locked.built_from
        assert build
        # Release 0.1 recorded no variables, and gave no `env` to a build.
        env = self.spec.settings.env if build.variables else {}
        rebuilt = self._build(source, entry, build, env=env)
        for expected, found in zip(_built_files(locked), _built_files(rebuilt), strict=True):
            if found.sha256 != expected.sha256:
                message = (
                    f"{expected.file} is not in the store. A new build of {build.file} gives sha256:{found.sha256},"
                    f" and the lock says sha256:{expected.sha256}."
                )
                hint = (
                    "Import what `envbuild export --inputs` wrote where it was locked,"
                    f" or accept the new build with `envbuild lock --upgrade-package {locked.name}`."
                )
                raise Refused("hash-mismatch", message, hint)

    def _build(
        self, source: ProjectSource, entry: Package, previous_build: BuiltFrom | None, *, env: dict[str, str]
    ) -> LockedWheel:
        name = source.origin.file
        layout = read_layout(self.wheelhouse.store.path(source.archive), name, entry.subdirectory)
        requires = list(layout.build_system.requires)
        if entry.editable and layout.build_system.backend.startswith("setuptools."):
            requires.append(_EDITABLE_SETUPTOOLS)

        # A backend can ask for more packages only when it runs. It then builds nothing, and is run a second time.
        for _ in range(2):
            tools = self.resolve_tools(name, entry, _with_build_requires(requires, entry), previous_build)
            inputs = BuildInputs(
                archive=source.archive,
                top=layout.top,
                folder=entry.editable or _build_folder(source, layout),
                subdirectory=entry.subdirectory or "",
                has_history=source.origin.git is not None,
                editable=entry.editable is not None,
                build_system=layout.build_system.model_copy(update={"requires": requires}),
                config_settings=entry.config_settings,
                variables=[self.spec.stack_env, env, self.spec.settings.build_env, entry.build_env],
                network=entry.network,
                tools={tool.file: tool.sha256 for tool in tools},
            )
            output = self.builder.build(name, inputs)
            if output.wheel:
                return self._locked_wheel(source, entry, tools, output)
            requires = [*requires, *output.more_requires]
        message = f"The build backend of {name} keeps asking for more packages."
        raise Refused("source-build", message, "List them in the package's `build_requires`.")

    def _locked_wheel(
        self, source: ProjectSource, entry: Package, tools: list[LockedWheel], output: BuildOutput
    ) -> LockedWheel:
        assert output.wheel
        wheel = self.wheelhouse.locked_wheel(output.wheel, output.files[output.wheel])
        built_from = source.origin.model_copy(
            update={
                "requires": {tool.name: tool.version for tool in tools},
                "tools": [tool.model_copy(update={"needs": []}) for tool in tools],
                "read_tags": output.read_tags,
                "variables": variables_request(self.spec),
                "settings": settings_request(entry),
                "network": entry.network,
            }
        )
        editable = self._editable(wheel.name, entry, output)
        return wheel.model_copy(update={"built_from": built_from, "editable": editable})

    def _editable(self, name: str, entry: Package, output: BuildOutput) -> Editable | None:
        sha256 = output.built_source
        if not entry.editable or not sha256:
            return None
        size = self.wheelhouse.store.size(sha256)
        archive = LockedFile(name=name, file=Editable.file_name(name), size=size, sha256=sha256)
        return Editable(folder=entry.editable, archive=archive)


def _with_build_requires(requires: list[str], entry: Package) -> list[str]:
    """The entry's `build_requires` replace the project's requirements of the same names.

    A project may pin the public torch for its build, for example, where the cell has a vendor's torch.
    """
    replaced_names = set(map(required_name, entry.build_requires))
    kept = [requirement for requirement in requires if required_name(requirement) not in replaced_names]
    return [*kept, *entry.build_requires]


def _build_folder(source: ProjectSource, layout: Layout) -> str:
    """Compilers write this path into their output. If it changed, so would the hashes of wheels in existing locks."""
    subfolder = layout.top if source.build_subfolder is None else source.build_subfolder
    return posixpath.normpath(posixpath.join(SOURCE_FOLDER, subfolder))


def _built_files(wheel: LockedWheel) -> list[LockedFile]:
    return [wheel, wheel.editable.archive] if wheel.editable else [wheel]
