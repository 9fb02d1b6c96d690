"""Works out how a container on Podman gets its cards: as CDI devices, or in the same way as on Docker."""

import re
from dataclasses import dataclass

from envbuild import runners
from envbuild.engine.client import Engine
from envbuild.errors import BadInput
from envbuild.model.proving import RunOptions
from envbuild.runners.docker_devices import RuntimeChoice, choose_runtime, docker_device_access, missing_runtime
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import Access, DeviceAccess, Runner


@dataclass(frozen=True)
class CdiAccess(DeviceAccess):
    @property
    def runtime(self) -> str:
        """Evidence records "CDI", because the plain runtime's name would mean that the container had no card."""
        return "CDI"


def require_cdi_kind(kind: str) -> None:
    if not re.fullmatch(r"[A-Za-z][\w.-]*/[A-Za-z][\w.-]*", kind, re.ASCII):
        hint = "Write it like vendor.example/gpu, and choose the cards with --devices."
        raise BadInput("usage", f"--resource '{kind}' is not a kind of CDI device.", hint)


def podman_device_access(
    runner: Runner,
    engine: Engine,
    image: str,
    options: RunOptions,
    device_request: DeviceRequest,
    *,
    cdi_kind: str | None,
) -> DeviceAccess:
    """`cdi_kind` is the value of --resource. Without it, the vendor's runtime is preferred to CDI."""
    if cdi_kind:
        return _cdi_access(engine, cdi_kind, options, device_request)
    fallback_kind = _fallback_cdi_kind(engine, options, device_request)
    if fallback_kind and _cdi_device_names(fallback_kind):
        return _cdi_access(engine, fallback_kind, options, device_request)

    device_access = docker_device_access(runner, engine, image, options, device_request)
    # --gpus is of no use here. Podman 4 accepts it and does nothing, and Podman 5 takes it to mean CDI devices.
    needs_gpus_option = bool(device_access.access.gpus)
    if needs_gpus_option:
        obstacle = missing_runtime(engine, options, device_request)
    elif device_access.obstacle:
        obstacle = device_access.obstacle
    else:
        return device_access

    if fallback_kind:
        obstacle += f", and no CDI file lists a {fallback_kind}"
    elif needs_gpus_option:
        obstacle += ", and on Podman --gpus needs a kind of CDI device, which --resource gives"
    return DeviceAccess(Access(), obstacle=obstacle)


def _fallback_cdi_kind(engine: Engine, options: RunOptions, device_request: DeviceRequest) -> str | None:
    """The stack's kind of CDI device, unless the user has named a runtime or Podman has the vendor's runtime."""
    if device_request.runtime or choose_runtime(engine, options, device_request).runtime:
        return None
    return options.runners.podman.cdi_kind


def _cdi_access(engine: Engine, kind: str, options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
    choice = RuntimeChoice(engine.plain_runtime)
    if device_request.runtime:
        choice = choose_runtime(engine, options, device_request)
        if not choice.runtime:
            return DeviceAccess(Access(), obstacle=missing_runtime(engine, options, device_request))
    names = device_request.chosen or _names_for_all_cards(kind)
    access = Access(
        runtime=choice.runtime,
        env=dict(options.env),
        devices=[f"{kind}={name}" for name in names],
        shm_size=options.shm_size,
        resource=kind,
    )
    return CdiAccess(access, notice=choice.notice)


def _names_for_all_cards(kind: str) -> list[str]:
    """Most vendors define a device named `all`, but CDI does not require it."""
    names = _cdi_device_names(kind)
    if not names:
        # No file here lists this kind. Podman may be configured to read other folders, so let it try.
        return ["all"]
    if "all" in names:
        return ["all"]
    return names


def _cdi_device_names(kind: str) -> list[str]:
    # `runners.cdi` is loaded on first use. It imports yaml, which a rollback should not wait for.
    return runners.cdi.device_names(kind)
