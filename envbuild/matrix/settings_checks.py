"""Checks a cell's merged settings for problems that no single key shows, and finds the line that caused each."""

import os
from collections.abc import Collection, Iterator, Sequence

from envbuild.documents.yaml_file import Keys, YamlFile
from envbuild.matrix.labels import ambiguous_labels
from envbuild.model.fields import PLACEHOLDER
from envbuild.model.names import package_name
from envbuild.model.packages import Package
from envbuild.model.settings import StackSettings
from envbuild.model.stack import Stack
from envbuild.model.urls import without_secrets


def complain_about_value(file: YamlFile, value: str, cause: str, fix: str) -> None:
    """Record a problem at the first line that could have given this value. Merged settings have no line numbers."""
    for keys, text in file.texts():
        if _could_give(text, value):
            file.complain(keys, cause, fix)
            return
    file.complain([], cause, fix)


def _could_give(text: str, value: str) -> bool:
    """Tell whether `text` could become `value` when its placeholders are filled in."""
    fixed_parts = PLACEHOLDER.sub("\0", text.replace("\\", "/")).split("\0")
    if len(fixed_parts) == 1:
        return value == fixed_parts[0]
    return value.startswith(fixed_parts[0]) and value.endswith(fixed_parts[-1])


def check_sources(file: YamlFile, settings: StackSettings, packages: Sequence[Package]) -> None:
    used = {package.source for package in packages} | {archive.source for archive in settings.archives}
    for source in used:
        if source and source != "default" and source not in settings.sources:
            fix = f"Add it: sources: {{{source}: URL-OR-FOLDER}}"
            complain_about_value(file, source, f"there is no source '{source}'", fix)


def check_files_exist(file: YamlFile, settings: StackSettings) -> None:
    for location in _needed_files(settings):
        if not os.path.exists(file.path.parent / os.path.expanduser(location)):
            cause = f"{without_secrets(location)} does not exist"
            complain_about_value(file, location, cause, "Give a path from the matrix's folder")


def _needed_files(settings: StackSettings) -> Iterator[str]:
    """Yield the local files that must exist. Other files may be gone, because the store has a copy of them."""
    yield from (entry.file for entry in settings.requirements)
    yield from settings.files
    yield from (check.testinfra for check in settings.checks if check.testinfra)


def check_removals(
    file: YamlFile, settings: StackSettings, stack: Stack, axes: Collection[str], listed: Collection[str | None]
) -> None:
    """`listed` has the names in the matrix's own `packages` for this cell."""
    stack_packages = {package_name(name) for name in stack.packages}
    for name, axis in stack.axes.items():
        if axis.package and name in axes:
            stack_packages.add(package_name(axis.package))

    for removed in settings.remove:
        if package_name(removed) in listed:
            cause = f"{removed} is in both `packages` and `remove`"
        elif package_name(removed) in stack_packages and settings.framework != "none":
            cause = f"{removed} is one of the {stack.name} stack's own packages"
        else:
            continue
        file.complain(_keys_of_removal(file, removed), cause, "Take it out of `remove`")


def _keys_of_removal(file: YamlFile, name: str) -> Keys:
    for keys, text in file.texts():
        if "remove" in keys and text == name:
            return keys
    return ["remove"]


def check_labels(file: YamlFile, packages: Sequence[Package]) -> None:
    """Report two URLs that the lock could not tell apart."""
    # The lock knows a local file by its hash. Two entries with markers may never apply to the same cell.
    remote = [package for package in packages if not package.path and not package.marker]
    for name, locations in ambiguous_labels(remote).items():
        first, second = locations[-2:]
        cause = f"{without_secrets(first)} and {without_secrets(second)} would both be {name} in the lock"
        complain_about_value(file, second, cause, "The lock names no host, so keep one, or move one to another path")
