"""Folds the stack's defaults, the matrix and their overrides into one cell's settings."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from envbuild.documents.yaml_file import YamlFile
from envbuild.matrix.cell_packages import CellPackages, name_of
from envbuild.matrix.labels import ambiguous_labels
from envbuild.matrix.merging import Data, axes_used, merge, substitute
from envbuild.matrix.requirements import Requirements
from envbuild.model.cell import Cell, Spec
from envbuild.model.fields import PLACEHOLDER, is_url, selects
from envbuild.model.matrix import Matrix
from envbuild.model.names import axis_name, did_you_mean, package_name
from envbuild.model.packages import Package
from envbuild.model.settings import Settings, StackSettings
from envbuild.model.stack import Stack
from envbuild.model.urls import Url, without_secrets

_NO_RECIPE = "none"


@dataclass(frozen=True)
class Completed:
    settings: StackSettings
    stack_env: dict[str, str]
    joined: CellPackages
    source_urls: dict[str, Url]


def _data(settings: Settings) -> Data:
    return settings.model_dump(by_alias=True, exclude_unset=True, include=set(StackSettings.model_fields))


class Completer:
    """Cells that match the same overrides share their merging, and the same values their validation."""

    def __init__(self, matrix: Matrix, stack: Stack, file: YamlFile, sources: Mapping[str, str]) -> None:
        self._matrix, self._stack, self._file, self._sources = matrix, stack, file, dict(sources)
        self._folder = file.path.parent
        self._defaults = {name: axis.default for name, axis in stack.axes.items() if axis.default}
        self._selecting = [*matrix.overrides, *stack.overrides, *stack.recipes]
        self._written = {name_of(package) for layer in (matrix, *matrix.overrides) for package in layer.packages}
        self._merged: dict[tuple[bool, ...], tuple[Data, Data, list[str]]] = {}
        self._completed: dict[object, Completed | None] = {}
        self._requirements: dict[Path, Requirements] = {}

    def spec(self, name: str, cell: Cell) -> Spec | None:
        """None after a complaint to the file."""
        axes = self._defaults | cell.axes
        matched = tuple(selects(layer.when, axes) for layer in self._selecting)  # type: ignore[attr-defined]
        if matched not in self._merged:
            self._merged[matched] = self._merge(axes)
        data, stack_env, used = self._merged[matched]
        key = (matched, *map(axes.get, used))
        if key not in self._completed:
            self._completed[key] = self._complete(cell, axes, data, stack_env, used)
        completed = self._completed[key]
        if not completed:
            return None
        return Spec(
            name,
            cell,
            self._stack,
            self._file.path,
            completed.settings,
            completed.stack_env,
            completed.joined.packages,
            completed.joined.constraints,
            completed.source_urls,
            has_own_build_env=any(layer.build_env for layer in self._team(axes)),
            file_options=completed.joined.file_options,
        )

    def _team(self, axes: dict[str, str]) -> list[Settings]:
        """The matrix, and its overrides that hold for the cell."""
        return [self._matrix, *(override for override in self._matrix.overrides if selects(override.when, axes))]

    def _merge(self, axes: dict[str, str]) -> tuple[Data, Data, list[str]]:
        team = list(map(_data, self._team(axes)))
        chosen: Data = {key: layer[key] for layer in team for key in ("base", "sdk_from") if key in layer}
        vendor = [self._stack.defaults, *self._recipe(axes, chosen)]
        vendor += [override for override in self._stack.overrides if selects(override.when, axes)]
        data: Data = {}
        for layer in vendor:
            data = merge(data, _data(layer))
        stack_env = data.pop("env", {})
        if any(layer.get("framework") == "none" for layer in (data, *team)):
            # The stack's Python packages are there for its frameworks.
            data.pop("packages", None)
        for written in team:
            data = merge(data, written)
        return data, stack_env, sorted(axes_used([data, stack_env]))

    def _recipe(self, axes: dict[str, str], chosen: Data) -> list[StackSettings]:
        wanted = chosen.get("sdk_from", _NO_RECIPE if "base" in chosen else None)
        fitting = [recipe for recipe in self._stack.recipes if selects(recipe.when, axes)]
        found: list[StackSettings] = [recipe for recipe in fitting if wanted in (None, recipe.name)]
        if not found and wanted not in (None, _NO_RECIPE):
            names = {recipe.name for recipe in fitting} | {_NO_RECIPE}
            self._complain(wanted, f"the stack has no recipe '{wanted}' for {axes}", did_you_mean(wanted, names))
        return found[:1]

    def _complete(
        self, cell: Cell, axes: dict[str, str], data: Data, stack_env: Data, used: list[str]
    ) -> Completed | None:
        if missing := [axis for axis in used if axis not in axes]:
            for keys, text in self._file.texts():
                if any(axis_name(found[1]) == missing[0] for found in PLACEHOLDER.finditer(text)):
                    self._file.complain(keys, f"not every cell has the axis '{missing[0]}'", "Give it to each cell")
                    return None
            self._file.complain(["stack"], f"the stack needs the axis '{missing[0]}'", "Add it, or set `base`")
            return None
        filled = substitute(data, axes)
        filled["sources"] = filled.get("sources", {}) | dict.fromkeys(self._sources, "-")
        try:
            settings = StackSettings.model_validate(filled)
        except ValidationError as error:
            detail = error.errors()[0]
            cause = detail["msg"].removeprefix("Value error, ")
            self._file.complain(detail["loc"][:1], f"in cell {cell.name}, {cause}", "Correct it, or the axis's value")
            return None
        # Locations from the command line may hold credentials, which a file may not.
        settings.sources.update(substitute(self._sources, dict.fromkeys(axes_used(self._sources), "") | axes))
        urls = {name: Url.parse(location) for name, location in settings.sources.items() if is_url(location)}
        settings.sources.update({name: url.address for name, url in urls.items()})
        joined = CellPackages.of(settings, self._written, self._read)
        self._check_references(settings, joined.packages)
        self._check_removals(settings, axes)
        self._check_labels(joined.packages)
        return Completed(settings, substitute(stack_env, axes), joined, urls)

    def _read(self, file: str) -> Requirements | None:
        path = self._folder / os.path.expanduser(file)
        if os.path.isdir(path):
            self._complain(file, f"{file} is a folder", "Name a requirements file in it")
        if not os.path.isfile(path):
            return None
        if path not in self._requirements:
            self._requirements[path] = Requirements(self._folder).read(path)
            self._file.problems += self._requirements[path].problems
        return self._requirements[path]

    def _check_removals(self, settings: StackSettings, axes: dict[str, str]) -> None:
        listed = {name_of(package) for layer in self._team(axes) for package in layer.packages}
        own = set(map(package_name, self._stack.packages))
        own |= {package_name(axis.package) for name, axis in self._stack.axes.items() if axis.package and name in axes}
        for written in settings.remove:
            if package_name(written) in listed:
                cause = f"{written} is in both `packages` and `remove`"
            elif package_name(written) in own and settings.framework != "none":
                cause = f"{written} is one of the {self._stack.name} stack's own packages"
            else:
                continue
            places = (keys for keys, text in self._file.texts() if "remove" in keys and text == written)
            self._file.complain(next(places, ["remove"]), cause, "Take it out of `remove`")

    def _check_labels(self, packages: list[Package]) -> None:
        # A local file is known by its hash, and markers may never hold together.
        remote = (package for package in packages if not package.path and not package.marker)
        for name, places in ambiguous_labels(remote).items():
            cause = f"{' and '.join(map(without_secrets, places[-2:]))} would both be {name} in the lock"
            self._complain(places[-1], cause, "The lock names no host, so keep one, or move one to another path")

    def _check_references(self, settings: StackSettings, packages: list[Package]) -> None:
        for source in {entry.source for entry in (*packages, *settings.archives) if entry.source}:  # type: ignore[attr-defined]
            if source not in ("default", *settings.sources):
                self._complain(
                    source, f"there is no source '{source}'", f"Add it: sources: {{{source}: URL-OR-FOLDER}}"
                )
        for location in self._needed_files(settings):
            if not os.path.exists(self._folder / os.path.expanduser(location)):
                self._complain(
                    location, f"{without_secrets(location)} does not exist", "Give a path from the matrix's folder"
                )

    @staticmethod
    def _needed_files(settings: StackSettings) -> Iterator[str]:
        """Those that the lock does not keep a copy of."""
        yield from (entry.file for entry in settings.requirements)
        yield from settings.files
        yield from (check.testinfra for check in settings.checks if check.testinfra)

    def _complain(self, value: str, cause: str, fix: str) -> None:
        def could_give(text: str) -> bool:
            pieces = PLACEHOLDER.sub("\0", text.replace("\\", "/")).split("\0")
            return (
                value.startswith(pieces[0]) and value.endswith(pieces[-1]) and (len(pieces) > 1 or value == pieces[0])
            )

        self._file.complain(next((keys for keys, text in self._file.texts() if could_give(text)), []), cause, fix)
