"""Renders a locked cell to a Dockerfile, which builds the same environment with pip and without envbuild."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from packaging.version import Version

from envbuild.buildkit.context import Context, Generated
from envbuild.buildkit.dockerfile import Rendered
from envbuild.buildkit.templating import render
from envbuild.foundation.dockerfile import foundation_values
from envbuild.home.store import Store
from envbuild.images.editables import EditableSource
from envbuild.images.environment import Environment
from envbuild.images.installed_wheel import InstalledWheel
from envbuild.images.layer_plan import install_groups
from envbuild.images.recipe import LAYOUT_VERSION
from envbuild.images.shortcuts import LOGIN_SCRIPT
from envbuild.model.cell import Spec
from envbuild.model.lock import LockedCell, LockedWheel
from envbuild.packages.pip import pip_command, pip_wheel


@dataclass(frozen=True)
class CellDockerfile(Rendered):
    # Each of `files`: its path in the context, and its target.
    copies: list[tuple[str, str]]


def copy_target(source: str, target: str, spec: Spec) -> str:
    path = spec.path(source)
    return target + path.name if target.endswith("/") and not path.is_dir() else target


def render_cell(
    spec: Spec, locked: LockedCell, environment: Environment, activated: dict[str, str], store: Store
) -> CellDockerfile:
    context, python, shortcuts = Context(store), environment.python, environment.shortcuts
    groups = [[environment.wheels[wheel.name] for wheel in group] for group in install_groups(locked.wheels)]
    copies = [
        (context.copied(spec.path(source)), copy_target(source, target, spec))
        for source, target in sorted(spec.settings.files.items(), key=lambda item: item[::-1])
    ]
    login_script = PurePosixPath(LOGIN_SCRIPT)
    site = environment.placement.tree.real(python.scheme["platlib"])
    text = render(
        "cell.Dockerfile.j2",
        **foundation_values(spec, locked.foundation, activated, context),
        spec=spec,
        python=python,
        pip=pip_command(python.executable, "/dev/pip"),
        pip_folder=context.shipped("pip", pip_wheel()) if groups or environment.removal.by_pip else None,
        removal=environment.removal,
        installs=[_install(wheels, context) for wheels in groups],
        lacks_site=not environment.placement.tree.get(site) and site not in environment.placement.folders,
        shortcuts=context.generated("links", shortcuts.entries),
        login_script=context.generated("links", {login_script.name: shortcuts.login_script}),
        login_folder=login_script.parent,
        sources=[_source(source, context) for source in environment.editables],
        own_variables=shortcuts.variables,
        copies=copies,
        labels=spec.labels(locked.foundation.base),
    )
    return CellDockerfile(text, context, locked.foundation.base, copies)


def render_last_steps(spec: Spec, locked: LockedCell, store: Store) -> Rendered:
    """`post_install` and what follows it, on top of an image that envbuild has written."""
    base = locked.foundation.base
    text = render("last-steps.Dockerfile.j2", draft=False, spec=spec, base_user=base.user, labels=spec.labels(base))
    return Rendered(text, Context(store), base)


def _install(wheels: list[InstalledWheel], context: Context) -> dict[str, object]:
    pins = [f"{wheel.name}=={wheel.version}" for wheel in wheels]
    lines = (f"{pin} --hash=sha256:{wheel.locked.sha256}\n" for pin, wheel in zip(pins, wheels, strict=True))
    return {
        "pins": pins,
        "wheels": context.locked("wheels", map(_named_for_pip, wheels)),
        "requirements": context.generated("requirements", {"requirements.txt": Generated("".join(lines))}),
    }


def _source(source: EditableSource, context: Context) -> tuple[str, str]:
    """The archive's path in the context, and the folder that it is unpacked in."""
    archive = context.streamed("sources", f"{source.name}.tar", [source.sha256, LAYOUT_VERSION], source.archive.tar)
    return archive, f"{source.folder}/"


def _named_for_pip(wheel: InstalledWheel) -> LockedWheel:
    """pip passes over a wheel whose name has a local label that its metadata lacks."""
    name, version, rest = wheel.locked.file.split("-", 2)
    if Version(version) == Version(wheel.version):
        return wheel.locked
    return wheel.locked.model_copy(update={"file": f"{name}-{Version(wheel.version)}-{rest}"})
