"""Works out how a container on Podman reaches the cards: as on Docker, or as CDI devices."""

import re
from dataclasses import dataclass
from pathlib import Path

from envbuild.engine.client import Engine
from envbuild.errors import BadInput
from envbuild.model.proving import RunOptions
from envbuild.runners.docker_devices import choose_runtime, missing_runtime, reach_devices
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import Access, DeviceAccess, Runner

_CDI_FOLDERS = (Path("/etc/cdi"), Path("/var/run/cdi"))


@dataclass(frozen=True)
class CdiAccess(DeviceAccess):
    @property
    def runtime(self) -> str:
        """For evidence. The plain runtime's name would say that the container had no card."""
        return "CDI"


def require_cdi_kind(kind: str) -> None:
    if not re.fullmatch(r"[A-Za-z][\w.-]*/[A-Za-z][\w.-]*", kind, re.ASCII):
        hint = "Write it like vendor.example/gpu, and choose the cards with --devices."
        raise BadInput("usage", f"--resource '{kind}' is not a kind of CDI device.", hint)


def reach_cards(
    runner: Runner, engine: Engine, image: str, options: RunOptions, device_request: DeviceRequest, resource: str | None
) -> DeviceAccess:
    if resource:
        return _by_cdi(engine, resource, options, device_request)
    kind = options.runners.podman.cdi_kind
    may_use_cdi = not device_request.runtime and not choose_runtime(engine, options, device_request)[0]
    if may_use_cdi and kind and _cdi_devices(kind):
        return _by_cdi(engine, kind, options, device_request)

    device_access = reach_devices(runner, engine, image, options, device_request)
    # Podman 4 takes --gpus and does nothing. Podman 5 takes it to mean CDI devices.
    obstacle = missing_runtime(engine, options, device_request) if device_access.access.gpus else device_access.obstacle
    if not obstacle:
        return device_access
    if may_use_cdi and kind:
        obstacle += f", and no CDI file lists a {kind}"
    elif device_access.access.gpus:
        obstacle += ", and on Podman --gpus needs a kind of CDI device, which --resource gives"
    return DeviceAccess(Access(), obstacle)


def _by_cdi(engine: Engine, kind: str, options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
    runtime, notice = (
        choose_runtime(engine, options, device_request) if device_request.runtime else (engine.plain_runtime, None)
    )
    if device_request.runtime and not runtime:
        return DeviceAccess(Access(), missing_runtime(engine, options, device_request))
    devices = [f"{kind}={name}" for name in device_request.chosen or _all_devices(kind)]
    access = Access(runtime, dict(options.env), devices, shm_size=options.shm_size, resource=kind)
    return CdiAccess(access, notice=notice)


def _all_devices(kind: str) -> list[str]:
    """`all` is only a custom among vendors. If no file here lists the kind, Podman may know of other folders."""
    names = _cdi_devices(kind)
    return names if names and "all" not in names else ["all"]


def _cdi_devices(kind: str) -> list[str]:
    paths = (path for folder in _CDI_FOLDERS for ending in ("json", "yaml") for path in folder.glob(f"*.{ending}"))
    return sorted({name for path in paths for name in _devices_in(path, kind)})


def _devices_in(path: Path, kind: str) -> list[str]:
    # Imported here, so that a rollback starts sooner.
    import yaml

    try:
        # JSON is YAML too, except that it may be indented with tabs.
        spec = yaml.load(path.read_bytes().replace(b"\t", b" "), yaml.BaseLoader)
        return [str(device["name"]) for device in spec["devices"]] if spec["kind"] == kind else []
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        # Podman too passes over a file that it cannot read.
        return []
