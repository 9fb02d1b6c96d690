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
from envbuild.images.files_layer import copy_target
from envbuild.images.installed_wheel import InstalledWheel
from envbuild.images.layer_plan import install_groups
from envbuild.images.recipe import LAYOUT_VERSION
from envbuild.images.shortcuts import LOGIN_SCRIPT
from envbuild.model.cell import Spec
from envbuild.model.lock import LockedCell, LockedWheel
from envbuild.packages.pip import pip_command, pip_wheel


@dataclass(frozen=True)
class CellDockerfile(Rendered):
    # For each entry of `files`: its path in the build context, and its target in the image.
    copies: list[tuple[str, str]]


def render_cell(
    spec: Spec, locked: LockedCell, environment: Environment, activated: dict[str, str], store: Store
) -> CellDockerfile:
    context = Context(store)
    python = environment.python
    shortcuts = environment.shortcuts
    groups = [environment.installed(group) for group in install_groups(locked.wheels)]
    needs_pip = bool(groups or environment.removal.by_pip)
    copies = _copies(spec, context)
    login_script = PurePosixPath(LOGIN_SCRIPT)
    text = render(
        "cell.Dockerfile.j2",
        **foundation_values(spec, locked.foundation, activated, context),
        spec=spec,
        python=python,
        pip=pip_command(python.executable, "/dev/pip"),
        pip_folder=context.shipped("pip", pip_wheel()) if needs_pip else None,
        removal=environment.removal,
        installs=[_install_step(wheels, context) for wheels in groups],
        lacks_site=_lacks_site_folder(environment),
        shortcuts=context.generated("links", shortcuts.entries),
        login_script=context.generated("links", {login_script.name: shortcuts.login_script}),
        login_folder=login_script.parent,
        sources=[_source_step(source, context) for source in environment.editables],
        own_variables=shortcuts.variables,
        copies=copies,
        labels=spec.labels(locked.foundation.base),
    )
    return CellDockerfile(text, context, locked.foundation.base, copies)


def render_last_steps(spec: Spec, locked: LockedCell, store: Store) -> Rendered:
    """Render `post_install` and the steps after it, to be built on an image whose layers envbuild has written."""
    base = locked.foundation.base
    text = render("last-steps.Dockerfile.j2", draft=False, spec=spec, base_user=base.user, labels=spec.labels(base))
    return Rendered(text, Context(store), base)


def _copies(spec: Spec, context: Context) -> list[tuple[str, str]]:
    # Sorting by target puts a folder before the files that go into it.
    by_target = sorted((target, source) for source, target in spec.settings.files.items())
    return [(context.copied(spec.path(source)), copy_target(source, target, spec)) for target, source in by_target]


def _lacks_site_folder(environment: Environment) -> bool:
    """Tell whether neither the base nor a wheel has the site folder, to which /envbuild links."""
    placement = environment.placement
    site = placement.tree.real(environment.python.scheme["platlib"])
    return not placement.tree.get(site) and site not in placement.folders


def _install_step(wheels: list[InstalledWheel], context: Context) -> dict[str, object]:
    """Return the template's values for one `pip install`."""
    pins = []
    requirements = ""
    for wheel in wheels:
        pin = f"{wheel.name}=={wheel.version}"
        pins.append(pin)
        requirements += f"{pin} --hash=sha256:{wheel.locked.sha256}\n"
    return {
        "pins": pins,
        "wheels": context.locked("wheels", [_renamed_for_pip(wheel) for wheel in wheels]),
        "requirements": context.generated("requirements", {"requirements.txt": Generated(requirements)}),
    }


def _source_step(source: EditableSource, context: Context) -> tuple[str, str]:
    """Return the archive's path in the build context, and the folder in which ADD unpacks it."""
    archive = context.streamed("sources", f"{source.name}.tar", [source.sha256, LAYOUT_VERSION], source.archive.tar)
    return archive, f"{source.folder}/"


def _renamed_for_pip(wheel: InstalledWheel) -> LockedWheel:
    """pip skips a wheel whose file name has a local label that its metadata lacks, so the file is renamed."""
    name, version, tags = wheel.locked.file.split("-", 2)
    if Version(version) == Version(wheel.version):
        return wheel.locked
    return wheel.locked.model_copy(update={"file": f"{name}-{Version(wheel.version)}-{tags}"})
