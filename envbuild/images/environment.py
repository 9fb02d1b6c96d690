"""Plans a cell's Python environment: its wheels on top of its foundation's Python. Nothing is written here."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from envbuild.buildkit.templating import with_variables
from envbuild.errors import Refused
from envbuild.foundation.descriptions import Contents, Distribution, Python
from envbuild.foundation.file_tree import FileTree, is_inside
from envbuild.foundation.foundations import Foundations
from envbuild.images.base_requirements import broken_requirements
from envbuild.images.conflicts import FileConflicts, conflict_messages, refuse_fatal
from envbuild.images.editables import EditableSource, editable_sources
from envbuild.images.installed_wheel import InstalledWheel
from envbuild.images.layer_plan import install_groups
from envbuild.images.placement import Placement
from envbuild.images.removal import Removal, Uninstaller
from envbuild.images.shadowing import Shadowing
from envbuild.images.shortcuts import Shortcuts, shortcuts_for
from envbuild.images.wheel_layout import Destination
from envbuild.model.cell import Spec
from envbuild.model.lock import LockedCell, LockedWheel
from envbuild.model.names import ENVIRONMENT
from envbuild.session import Session

# Docker uses this PATH for an image that sets none.
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True, kw_only=True)
class Environment:
    # The foundation's Python, as pip sees it during a build.
    python: Python
    # The same Python, started with the variables, HOME and working folder of the finished image.
    final_python: Python
    contents: Contents
    wheels: dict[str, InstalledWheel]
    removal: Removal
    placement: Placement
    editables: list[EditableSource]
    shortcuts: Shortcuts
    # Every environment variable of the finished image.
    variables: dict[str, str]
    # This sets HOME if the image's user is not root, and is empty otherwise.
    home_variable: dict[str, str]
    warnings: list[str]

    def installed(self, wheels: Iterable[LockedWheel]) -> list[InstalledWheel]:
        return [self.wheels[wheel.name] for wheel in wheels]


def plan_environment(session: Session, foundations: Foundations, spec: Spec, locked: LockedCell) -> Environment:
    """Plan the environment, or refuse it. The cell's wheels and built sources must be in the store."""
    python = foundations.python(spec, locked.foundation, locked.python.path)
    contents = foundations.contents(spec, locked.foundation, locked.python.path)
    outline = foundations.outline(spec, locked.foundation)
    _refuse_envbuild_image_as_base(python, contents)

    inherited = outline.env | {"PATH": outline.env.get("PATH", _DEFAULT_PATH)}
    variables = with_variables(inherited, spec.stack_env)
    variables = with_variables(variables, spec.settings.env)
    changed = {name: value for name, value in variables.items() if inherited.get(name) != value}
    home_variable = _home_variable(spec, locked, contents, variables)
    # The working folder matters only with PYTHONPATH, where an empty or relative entry refers to it.
    start_folder = spec.settings.workdir if "PYTHONPATH" in variables else None
    final_python = foundations.python(
        spec, locked.foundation, locked.python.path, env=home_variable | changed, workdir=start_folder
    )

    wheels = _wheels_in_install_order(session, locked, Destination.of(python))
    uninstaller = _uninstaller(contents, python, wheels, spec.removed)
    # Cells that take the same packages out of the same foundation share the result.
    removal_key = (
        "removal",
        foundations.key(spec, locked.foundation),
        locked.python.path,
        *uninstaller.replacements.values(),
        *sorted(spec.removed),
    )
    removal = session.once.do(removal_key, uninstaller.uninstall)
    placement = Placement(list(wheels.values()), removal.tree)
    editables = editable_sources(session, locked, placement)

    remaining = _without_packages(contents, spec.removed)
    shadowing = Shadowing(
        placement=placement,
        contents=remaining,
        search_path=final_python.search_path,
        workdir=spec.settings.workdir or outline.config.get("WorkingDir", "/"),
        stdlib=python.stdlib,
        from_base=locked.from_base,
    )
    conflicts = [
        *FileConflicts(placement, python, remaining, locked.from_base).find(),
        *shadowing.find(),
        *broken_requirements(wheels, python, spec.removed),
    ]
    refuse_fatal(conflicts)

    shortcuts = shortcuts_for(placement, python, variables["PATH"])
    return Environment(
        python=python,
        final_python=final_python,
        contents=contents,
        wheels=wheels,
        removal=removal,
        placement=placement,
        editables=editables,
        shortcuts=shortcuts,
        variables=with_variables(variables, shortcuts.variables),
        home_variable=home_variable,
        warnings=[*removal.warnings, *conflict_messages(conflicts)],
    )


def _refuse_envbuild_image_as_base(python: Python, contents: Contents) -> None:
    if is_inside(python.executable, ENVIRONMENT) or FileTree(contents.folders).get(f"{ENVIRONMENT}/bin/python"):
        message = f"The base already has {ENVIRONMENT}. An image that envbuild made cannot be used as a base."
        raise Refused("bad-base", message, "Set `base` to the image that it was built from.")


def _home_variable(spec: Spec, locked: LockedCell, contents: Contents, variables: Mapping[str, str]) -> dict[str, str]:
    """HOME matters because Python finds the packages in ~/.local before those of the environment."""
    user_and_group = spec.settings.user or locked.foundation.base.user or "root"
    user = user_and_group.partition(":")[0]
    if user in ("root", "0") or "HOME" in variables:
        return {}
    return {"HOME": contents.homes.get(user, "/")}


def _wheels_in_install_order(
    session: Session, locked: LockedCell, destination: Destination
) -> dict[str, InstalledWheel]:
    wheels = {}
    for group in install_groups(locked.wheels):
        # The Dockerfile has one pip command for each group, and pip installs its wheels from z to a.
        for wheel in reversed(group):
            key = ("installed", wheel.sha256, wheel.file, repr(destination))
            wheels[wheel.name] = session.once.do(key, partial(InstalledWheel.of, wheel, destination, session.store))
    return wheels


def _uninstaller(
    contents: Contents, python: Python, wheels: Mapping[str, InstalledWheel], removed: Collection[str]
) -> Uninstaller:
    replacements = {package.name: wheels[package.name] for package in contents.distributions if package.name in wheels}
    tree = FileTree(contents.folders)
    return Uninstaller(contents=contents, python=python, tree=tree, replacements=replacements, removed=removed)


def _without_packages(contents: Contents, removed: Collection[str]) -> Contents:
    """Leave out the packages that `remove` names, which can conflict with nothing."""
    if not removed:
        return contents

    def remaining(packages: list[Distribution]) -> list[Distribution]:
        return [package for package in packages if package.name not in removed]

    owners = {path: remaining(packages) for path, packages in contents.owners.items()}
    return replace(contents, distributions=remaining(contents.distributions), owners=owners)
