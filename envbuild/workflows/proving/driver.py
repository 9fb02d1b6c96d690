"""Finds the driver of the default engine's host, and warns if a driver or a card does not suit an environment."""

from collections.abc import Iterator, Sequence

from envbuild.checks.runner import CheckRun
from envbuild.errors import Unavailable
from envbuild.model import versions
from envbuild.model.evidence import Host
from envbuild.model.manifest import Manifest
from envbuild.releases.copies import is_on_engine
from envbuild.runners.options import DeviceRequest
from envbuild.session import Session
from envbuild.stacks import load_stack, shipped_names
from envbuild.workflows.proving.vendor_tool import ToolAnswer, ask_host


def ask_container(session: Session, manifests: Sequence[Manifest], device_request: DeviceRequest) -> ToolAnswer | None:
    """Runs the vendor's tool in the first of these images that the engine has. Returns None if it has none of them."""
    runner = session.runner
    for manifest in manifests:
        can_run_tool = manifest.run.reader and manifest.inventory.interpreter
        if can_run_tool and is_on_engine(session, manifest):
            device_access = runner.device_access(manifest.image, manifest.run, device_request)
            host, obstacle = CheckRun(runner, manifest, manifest.image, device_access, session.logs).look_at_host()
            return ToolAnswer(host, obstacle)
    return None


def current_driver(session: Session, manifests: Sequence[Manifest], device_request: DeviceRequest) -> str | None:
    """The driver's version, as a container sees it, or else as the vendor's tool on this machine reports it."""
    if not manifests[0].run.reader:
        return None
    return _driver_in_container(session, manifests, device_request) or _driver_on_host(session, manifests[0])


def _driver_in_container(session: Session, manifests: Sequence[Manifest], device_request: DeviceRequest) -> str | None:
    try:
        answer = ask_container(session, manifests, device_request)
    except Unavailable:
        return None
    return answer.host.driver if answer else None


def _driver_on_host(session: Session, manifest: Manifest) -> str | None:
    stack_name = manifest.annotations.stack
    # A manifest may come from anywhere, so only the commands of a shipped stack may run outside a container.
    if not stack_name or stack_name not in shipped_names():
        return None
    # This machine's driver says nothing about the host of a remote engine.
    if not _is_engine_local(session):
        return None
    answer = ask_host(load_stack(stack_name))
    return answer.host.driver if answer else None


def _is_engine_local(session: Session) -> bool:
    try:
        return session.runner.is_local
    except Unavailable:
        return False


def driver_warnings(manifest: Manifest, host: Host) -> Iterator[str]:
    paired = manifest.annotations.paired_driver
    if host.driver and paired and not versions.is_within(host.driver, paired):
        yield f"{host.name} has driver {host.driver}; the SDK of {manifest.cell} was released with {paired}."
    minimum = manifest.annotations.minimum_driver
    if host.driver and minimum and versions.matches(host.driver, f"<{minimum}"):
        yield f"{host.name} has driver {host.driver}; the SDK of {manifest.cell} needs {minimum} or later."
    model = manifest.model
    if model and host.model and model.lower() != host.model.lower():
        yield f"{manifest.cell} is for the {model}, but {host.name} has a {host.model}: promote will not count it."
