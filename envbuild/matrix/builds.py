"""Decides whether a wheel that was built from source must be built again, because its settings have changed."""

from pathlib import Path

from envbuild.errors import Unavailable
from envbuild.git.checkouts import Checkout
from envbuild.git.tags import state_at
from envbuild.matrix.labels import entry_label
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of
from envbuild.model.lock import BuiltFrom, GitTag, LockedCell, LockedWheel
from envbuild.model.packages import Package

# The keys of a package's entry that change how it is built.
_BUILD_KEYS = {"editable", "network", "build_requires", "build_env", "config_settings"}


def variables_request(spec: Spec) -> str:
    """Hash all that sets the environment variables of the cell's builds."""
    settings = spec.settings
    return digest_of([settings.activate, spec.stack_env, settings.env, settings.build_env])


def build_settings(entry: Package) -> dict[str, object]:
    return entry.model_dump(include=_BUILD_KEYS, exclude_defaults=True)


def settings_request(entry: Package) -> str | None:
    """Hash the build settings of one package's entry. Return None if it has none."""
    settings = build_settings(entry)
    return digest_of(settings) if settings else None


def was_built_with_same_variables(spec: Spec, origin: BuiltFrom) -> bool:
    """Tell whether the wheel was built with the variables that the cell has."""
    if origin.variables is None:
        # envbuild 0.1 built the wheel. Its locks stay valid until the matrix uses `build_env`, which 0.1 did not have.
        return not spec.has_own_build_env
    return origin.variables == variables_request(spec)


def new_tag(spec: Spec, wheel: LockedWheel) -> str | None:
    """Return a git tag that the project's folder has gained since the build, if the build read tags.

    A tag that is gone does not count, because a clone may lack old tags.
    """
    origin = wheel.built_from
    if not origin or not origin.git or not origin.read_tags:
        return None
    paths = [spec.path(entry.path) for entry in spec.packages if entry.path and entry_label(entry) == wheel.entry]
    if not paths:
        return None
    for tag in _current_tags(paths[0]):
        if tag not in origin.git.tags:
            return tag.name
    return None


def _current_tags(folder: Path) -> list[GitTag]:
    if not folder.is_dir():
        return []
    try:
        checkout = Checkout.around(folder)
        return state_at(checkout.git, checkout.head).tags if checkout else []
    except Unavailable:
        # git cannot read the folder. The lock stays valid, because the store has the wheel that was locked.
        return []


def why_build_again(spec: Spec, wheel: LockedWheel) -> str | None:
    if wheel.built_from and not was_built_with_same_variables(spec, wheel.built_from):
        return f"{wheel.name} was built with another `env`, `build_env` or `activate`"
    if tag := new_tag(spec, wheel):
        return f"{wheel.name} takes its version from git, and has the new tag {tag}"
    return None


def warnings_about_old_builds(spec: Spec, locked: LockedCell) -> list[str]:
    """Return a warning for each wheel that was built without the cell's `env`, as envbuild 0.1 did."""
    if not spec.settings.env:
        return []
    old_wheels = [wheel for wheel in locked.wheels if wheel.built_from and not wheel.built_from.variables]
    return [
        f"{wheel.name} was built by envbuild 0.1, which gave no `env` to a build. To build it with `env`,"
        f" run `envbuild lock --upgrade-package {wheel.name}`"
        for wheel in old_wheels
    ]
