"""This host's driver and cards."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from envbuild.checks.devices import Obstacle
from envbuild.checks.runner import CheckRun
from envbuild.errors import Unavailable
from envbuild.model import versions
from envbuild.model.evidence import Host
from envbuild.model.manifest import Manifest
from envbuild.releases.copies import is_on_engine
from envbuild.runners.options import DeviceRequest
from envbuild.session import Session
from envbuild.stacks import load_stack, shipped_names
from envbuild.workflows.proving.vendor_tool import ask_host


def ask_container(
    session: Session, manifests: Sequence[Manifest], device_request: DeviceRequest
) -> tuple[Host, Obstacle | None] | None:
    """Run it under the runtime, in the first of these images that the engine has."""
    runner = session.runner
    for manifest in manifests:
        if manifest.run.reader and manifest.inventory.interpreter and is_on_engine(session, manifest):
            device_access = runner.device_access(manifest.image, manifest.run, device_request)
            return CheckRun(runner, manifest, manifest.image, device_access, session.logs).look_at_host()
    return None


def current_driver(session: Session, manifests: Sequence[Manifest], device_request: DeviceRequest) -> str | None:
    if not manifests[0].run.reader:
        return None
    with suppress(Unavailable):
        if (seen := ask_container(session, manifests, device_request)) and seen[0].driver:
            return seen[0].driver
    # A manifest may come from anywhere, so only a shipped stack's commands run on the host.
    name = manifests[0].annotations.stack
    seen = ask_host(load_stack(name)) if name and name in shipped_names() and _is_here(session) else None
    return seen[0].driver if seen else None


def _is_here(session: Session) -> bool:
    """This machine's driver says nothing about a remote engine's."""
    with suppress(Unavailable):
        return session.runner.is_local
    return False


def driver_warnings(manifest: Manifest, host: Host) -> Iterator[str]:
    paired, least = manifest.annotations.paired_driver, manifest.annotations.minimum_driver
    if host.driver and paired and not versions.is_within(host.driver, paired):
        yield f"{host.name} has driver {host.driver}; the SDK of {manifest.cell} was released with {paired}."
    if host.driver and least and versions.matches(host.driver, f"<{least}"):
        yield f"{host.name} has driver {host.driver}; the SDK of {manifest.cell} needs {least} or later."
    model = manifest.model
    if model and host.model and model.lower() != host.model.lower():
        yield f"{manifest.cell} is for the {model}, but {host.name} has a {host.model}: promote will not count it."
