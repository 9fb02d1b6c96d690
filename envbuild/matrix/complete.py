"""Makes each cell's spec. Settings are merged in this order, and later ones win:

1. the stack's defaults, its recipe for the SDK, and its overrides;
2. the matrix, and its overrides.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from envbuild.documents.yaml_file import YamlFile
from envbuild.matrix import settings_checks
from envbuild.matrix.cell_packages import CellPackages, name_of
from envbuild.matrix.merging import Data, axes_in, axes_used, merge, substitute
from envbuild.matrix.requirements import Requirements
from envbuild.matrix.settings_checks import complain_about_value
from envbuild.model.cell import Cell, Spec
from envbuild.model.fields import is_url, selects
from envbuild.model.matrix import Matrix
from envbuild.model.names import did_you_mean
from envbuild.model.settings import Settings, StackSettings
from envbuild.model.stack import Recipe, Stack
from envbuild.model.urls import Url

_NO_RECIPE = "none"


@dataclass(frozen=True)
class _Merged:
    """Settings that are merged, and still have their placeholders."""

    settings: Data
    stack_env: Data
    axes_used: list[str]


@dataclass(frozen=True)
class _Completed:
    """Settings that are filled in and validated."""

    settings: StackSettings
    stack_env: dict[str, str]
    packages: CellPackages
    source_urls: dict[str, Url]


def _as_data(settings: Settings) -> Data:
    return settings.model_dump(by_alias=True, exclude_unset=True, include=set(StackSettings.model_fields))


def _listed_names(layers: list[Settings]) -> set[str | None]:
    return {name_of(package) for layer in layers for package in layer.packages}


class Completer:
    """Makes the specs of one matrix.

    A matrix may have thousands of cells, so work is shared. Cells that match the same overrides and recipes are merged
    once. If their placeholders get the same values too, they are also validated once.
    """

    def __init__(self, matrix: Matrix, stack: Stack, file: YamlFile, sources: Mapping[str, str]) -> None:
        self._matrix = matrix
        self._stack = stack
        self._file = file
        self._command_line_sources = dict(sources)
        self._default_axes = {name: axis.default for name, axis in stack.axes.items() if axis.default}
        self._conditions = [layer.when for layer in matrix.overrides]
        self._conditions += [layer.when for layer in (*stack.overrides, *stack.recipes)]
        self._matrix_package_names = _listed_names([matrix, *matrix.overrides])

        self._merged: dict[tuple[bool, ...], _Merged] = {}
        self._completed: dict[object, _Completed | None] = {}
        self._requirements: dict[Path, Requirements] = {}

    def spec(self, name: str, cell: Cell) -> Spec | None:
        """Return the cell's spec. If its settings are not valid, record a problem in the file and return None."""
        axes = self._default_axes | cell.axes

        matched = tuple(selects(when, axes) for when in self._conditions)
        if matched not in self._merged:
            self._merged[matched] = self._merge(axes)
        merged = self._merged[matched]

        values = tuple(axes.get(axis) for axis in merged.axes_used)
        if (matched, values) not in self._completed:
            self._completed[matched, values] = self._complete(cell, axes, merged)
        completed = self._completed[matched, values]
        if not completed:
            return None

        return Spec(
            name=name,
            cell=cell,
            stack=self._stack,
            matrix=self._file.path,
            settings=completed.settings,
            stack_env=completed.stack_env,
            packages=completed.packages.packages,
            constraints=completed.packages.constraints,
            source_urls=completed.source_urls,
            has_own_build_env=any(layer.build_env for layer in self._matrix_layers(axes)),
            file_options=completed.packages.file_options,
        )

    def _matrix_layers(self, axes: dict[str, str]) -> list[Settings]:
        """Return the matrix, and its overrides that apply to the cell."""
        overrides = [override for override in self._matrix.overrides if selects(override.when, axes)]
        return [self._matrix, *overrides]

    def _stack_layers(self, axes: dict[str, str], matrix_layers: list[Data]) -> list[Settings]:
        layers: list[Settings] = [self._stack.defaults]
        if recipe := self._choose_recipe(axes, matrix_layers):
            layers.append(recipe)
        layers += [override for override in self._stack.overrides if selects(override.when, axes)]
        return layers

    def _choose_recipe(self, axes: dict[str, str], matrix_layers: list[Data]) -> Recipe | None:
        """Return the recipe that `sdk_from` names. By default it is the first that fits, or none with a `base`."""
        fitting = [recipe for recipe in self._stack.recipes if selects(recipe.when, axes)]
        named = [layer["sdk_from"] for layer in matrix_layers if "sdk_from" in layer]
        if not named:
            has_base = any("base" in layer for layer in matrix_layers)
            return fitting[0] if fitting and not has_base else None

        name = named[-1]
        for recipe in fitting:
            if recipe.name == name:
                return recipe
        if name != _NO_RECIPE:
            choices = {recipe.name for recipe in fitting} | {_NO_RECIPE}
            cause = f"the stack has no recipe '{name}' for {axes}"
            complain_about_value(self._file, name, cause, did_you_mean(name, choices))
        return None

    def _merge(self, axes: dict[str, str]) -> _Merged:
        matrix_layers = [_as_data(layer) for layer in self._matrix_layers(axes)]
        settings: Data = {}
        for stack_layer in self._stack_layers(axes, matrix_layers):
            settings = merge(settings, _as_data(stack_layer))
        stack_env = settings.pop("env", {})
        if any(layer.get("framework") == "none" for layer in (settings, *matrix_layers)):
            # The stack's Python packages are there only for its frameworks.
            settings.pop("packages", None)
        for matrix_layer in matrix_layers:
            settings = merge(settings, matrix_layer)
        return _Merged(settings, stack_env, axes_used=sorted(axes_used([settings, stack_env])))

    def _complete(self, cell: Cell, axes: dict[str, str], merged: _Merged) -> _Completed | None:
        for axis in merged.axes_used:
            if axis not in axes:
                self._complain_about_missing_axis(axis)
                return None
        settings = self._validate(cell, substitute(merged.settings, axes))
        if not settings:
            return None
        source_urls = self._set_sources(settings, axes)
        packages = CellPackages.of(settings, self._matrix_package_names, self._read_requirements)

        listed = _listed_names(self._matrix_layers(axes))
        settings_checks.check_sources(self._file, settings, packages.packages)
        settings_checks.check_files_exist(self._file, settings)
        settings_checks.check_removals(self._file, settings, self._stack, axes, listed)
        settings_checks.check_labels(self._file, packages.packages)
        return _Completed(settings, substitute(merged.stack_env, axes), packages, source_urls)

    def _complain_about_missing_axis(self, axis: str) -> None:
        for keys, text in self._file.texts():
            if axis in axes_in(text):
                self._file.complain(keys, f"not every cell has the axis '{axis}'", "Give it to each cell")
                return
        self._file.complain(["stack"], f"the stack needs the axis '{axis}'", "Add it, or set `base`")

    def _validate(self, cell: Cell, settings: Data) -> StackSettings | None:
        # A source from the command line may have a password, which validation refuses. Only its name is validated.
        sources = settings.get("sources", {}) | dict.fromkeys(self._command_line_sources, "-")
        try:
            return StackSettings.model_validate(settings | {"sources": sources})
        except ValidationError as invalid:
            error = invalid.errors()[0]
            cause = error["msg"].removeprefix("Value error, ")
            self._file.complain(error["loc"][:1], f"in cell {cell.name}, {cause}", "Correct it, or the axis's value")
            return None

    def _set_sources(self, settings: StackSettings, axes: dict[str, str]) -> dict[str, Url]:
        """Add the command line's sources to the settings, and move every URL's secrets into the returned mapping."""
        # On the command line, a placeholder for an axis that the cell lacks becomes empty.
        blanks = dict.fromkeys(axes_used(self._command_line_sources), "")
        settings.sources.update(substitute(self._command_line_sources, blanks | axes))
        urls = {name: Url.parse(location) for name, location in settings.sources.items() if is_url(location)}
        settings.sources.update({name: url.address for name, url in urls.items()})
        return urls

    def _read_requirements(self, location: str) -> Requirements | None:
        folder = self._file.path.parent
        path = folder / os.path.expanduser(location)
        if os.path.isdir(path):
            complain_about_value(self._file, location, f"{location} is a folder", "Name a requirements file in it")
        if not os.path.isfile(path):
            # `check_files_exist` reports a missing file.
            return None
        if path not in self._requirements:
            self._requirements[path] = Requirements(folder).read(path)
            self._file.problems += self._requirements[path].problems
        return self._requirements[path]
