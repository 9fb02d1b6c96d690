"""Computes an image's inventory without starting a container. The `pins` check compares the real image with it."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from envbuild.foundation.probes.inventory import Distribution
from envbuild.foundation.survey import Survey
from envbuild.images.environment import Environment
from envbuild.images.placement import WheelFile
from envbuild.model.manifest import Inventory
from envbuild.model.names import ENVIRONMENT_PYTHON


class _Overwrite(NamedTuple):
    """One wheel's file, and the different file of another wheel that takes its path."""

    old: WheelFile
    new: WheelFile


def computed_inventory(environment: Environment, survey: Survey, copied: Mapping[str, Path]) -> Inventory:
    """`copied` maps each path that `files` writes to its source on this machine."""
    python = environment.final_python
    packages = {name: version for name, version in python.versions.items() if name not in environment.removal.names}
    packages |= {name: wheel.version for name, wheel in environment.wheels.items()}
    packages |= _copied_packages(environment, copied)

    digests = _files_digests(environment, copied)
    return Inventory(
        os=survey.os,
        python=python.version,
        interpreter=ENVIRONMENT_PYTHON,
        sdk=python.sdk,
        system=survey.system,
        packages=dict(sorted(packages.items())),
        package_files={name: digest for name, digest in sorted(digests.items()) if name in packages},
    )


def _copied_packages(environment: Environment, copied: Mapping[str, Path]) -> dict[str, str]:
    """Return the version of each package whose metadata `files` copies into a folder of `sys.path`."""
    search_path = {environment.placement.tree.real(folder) for folder in environment.final_python.search_path}
    versions = {}
    for path, source in copied.items():
        folder, name = posixpath.split(path)
        is_metadata = name in ("METADATA", "PKG-INFO") and folder.endswith((".dist-info", ".egg-info"))
        if not is_metadata or posixpath.dirname(folder) not in search_path:
            continue
        package = Distribution(str(source))
        if package.name:
            versions[package.name] = package.version
    return versions


def _files_digests(environment: Environment, copied: Mapping[str, Path]) -> dict[str, str]:
    """Return the digest of each package's files. A package is left out if its digest cannot be predicted."""
    digests = dict(environment.final_python.package_files)
    digests |= {name: wheel.files_digest for name, wheel in environment.wheels.items()}

    for name, overwrites in _overwrites_by_wheel(environment).items():
        # An inventory hashes a file only if its size differs from the RECORD's, so it may miss a file of equal size.
        if any(_size(old) == _size(new) for old, new in overwrites):
            del digests[name]
            continue
        layout = environment.wheels[name].layout
        new_hashes = {old.path: new.hash for old, new in overwrites}
        digests[name] = layout.files_digest(layout.hashes() | new_hashes)

    for name in _packages_with_unknown_files(environment, copied):
        digests.pop(name, None)
    return digests


def _overwrites_by_wheel(environment: Environment) -> dict[str, list[_Overwrite]]:
    """Find the files of each wheel that another wheel overwrites."""
    overwrites: dict[str, list[_Overwrite]] = {}
    for _, files in environment.placement.collisions():
        *losers, winner = files
        for loser in losers:
            if loser.hash != winner.hash:
                overwrites.setdefault(loser.wheel.name, []).append(_Overwrite(loser, winner))
    return overwrites


def _packages_with_unknown_files(environment: Environment, copied: Mapping[str, Path]) -> set[str]:
    """Find the base's packages that lose a file to a wheel or to `files`, and the wheels that lose one to `files`."""
    names = set()
    for path in (*environment.placement.overwritten_paths(), *copied):
        for owner in environment.contents.owners.get(path, ()):
            if owner.name not in environment.wheels:
                names.add(owner.name)
    for path in copied:
        for file in environment.placement.files_at(path):
            names.add(file.wheel.name)
    return names


def _size(file: WheelFile) -> int:
    return file.wheel.layout.members[file.path].size
