"""Works out how a container on Docker gets its cards. Podman uses the same rules, unless it has CDI devices."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from envbuild.engine.client import Engine
from envbuild.model.proving import RunOptions
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import Access, DeviceAccess, Job, Runner, run_job

# Where the container that lists a remote host's files sees that host's root.
_HOST_ROOT = "/.host"
_LISTING_SECONDS = 60


class RuntimeChoice(NamedTuple):
    # None if the engine has no suitable runtime.
    runtime: str | None
    # A warning, if this is not the runtime that --runtime names.
    notice: str | None = None


@dataclass(frozen=True)
class _Host:
    """The files of the engine's host, which may be another machine."""

    runner: Runner
    # A container of this image lists the files of a remote host.
    image: str
    # The path of a card's device file without the card's number, such as /dev/card.
    card_node: str | None

    def existing_paths(self, paths: Sequence[str] = ()) -> set[str]:
        """The device files of all cards, and those of `paths` that exist."""
        if self.runner.is_local:
            return self._list_locally(paths)
        return self._list_in_container(paths)

    def card_numbers(self, paths: set[str]) -> list[str]:
        """The numbers of the cards whose device files are among `paths`, in order."""
        suffixes = [path.removeprefix(self.card_node or "") for path in paths]
        return sorted((suffix for suffix in suffixes if suffix.isdigit()), key=int)

    def _list_locally(self, paths: Sequence[str]) -> set[str]:
        existing = {path for path in paths if Path(path).exists()}
        if self.card_node:
            prefix = Path(self.card_node)
            existing.update(str(path) for path in prefix.parent.glob(f"{prefix.name}[0-9]*"))
        return existing

    def _list_in_container(self, paths: Sequence[str]) -> set[str]:
        patterns = [f"{_HOST_ROOT}{shlex.quote(path)}" for path in paths]
        if self.card_node:
            patterns.append(f"{_HOST_ROOT}{shlex.quote(self.card_node)}[0-9]*")
        script = f'for path in {" ".join(patterns)}; do ls -d "$path" 2>/dev/null; done'
        access = Access(mounts=[f"/:{_HOST_ROOT}:ro"])
        outcome = run_job(self.runner, Job(self.image, ["/bin/sh", "-c", script], _LISTING_SECONDS, access, user="0"))
        return {line.removeprefix(_HOST_ROOT) for line in outcome.output.splitlines()}


def docker_device_access(
    runner: Runner, engine: Engine, image: str, options: RunOptions, device_request: DeviceRequest
) -> DeviceAccess:
    """Use the vendor's runtime if the engine has it. Otherwise follow the stack's `without_runtime`."""
    host = _Host(runner, image, options.card_node)
    runtime, notice = choose_runtime(engine, options, device_request)

    asks_for_vendor_runtime = device_request.runtime not in (None, engine.plain_runtime)
    has_vendor_runtime = runtime not in (None, engine.plain_runtime)
    if options.without_runtime and not asks_for_vendor_runtime and not has_vendor_runtime:
        return _without_vendor_runtime(host, engine, options, device_request)

    needs_runtime = device_request.runtime or options.runtimes
    if needs_runtime and runtime is None:
        return DeviceAccess(Access(), obstacle=missing_runtime(engine, options, device_request))

    env = dict(options.env)
    if options.select:
        env[options.select] = _card_selection(host, device_request)
    access = Access(runtime=runtime or engine.plain_runtime, env=env, shm_size=options.shm_size)
    return DeviceAccess(access, notice=notice)


def _card_selection(host: _Host, device_request: DeviceRequest) -> str:
    """The value of the variable that tells the vendor's runtime which cards to add."""
    if device_request.devices != "all" or not host.card_node:
        return device_request.devices
    # For a stack that names its cards' device files, `all` is written out as the cards that the host has.
    return ",".join(host.card_numbers(host.existing_paths())) or "0"


def _without_vendor_runtime(
    host: _Host, engine: Engine, options: RunOptions, device_request: DeviceRequest
) -> DeviceAccess:
    """Give the container its cards by --gpus, or as device files with the driver's files mounted."""
    fallback = options.without_runtime
    assert fallback
    access = Access(env=dict(options.env), shm_size=options.shm_size)
    if fallback.gpus:
        if device_request.runtime:
            # The user has named the plain runtime, which means no card.
            return DeviceAccess(access)
        return DeviceAccess(replace(access, gpus=device_request.devices))

    existing = host.existing_paths([*fallback.nodes, *fallback.mounts])
    cards = device_request.chosen or host.card_numbers(existing)
    card_nodes = [f"{options.card_node}{card}" for card in cards]
    if not card_nodes or card_nodes[0] not in existing:
        first_node = card_nodes[0] if card_nodes else f"{options.card_node}N"
        obstacle = f"{missing_runtime(engine, options, device_request)}, and its host has no {first_node}"
        return DeviceAccess(Access(), obstacle=obstacle)

    notice = None
    absent_nodes = [node for node in card_nodes if node not in existing]
    if absent_nodes:
        notice = f"The engine's host has no {', '.join(absent_nodes)}, so the container gets only the other cards."
    devices = [node for node in (*card_nodes, *fallback.nodes) if node in existing]
    mounts = [f"{path}:{path}:ro" for path in fallback.mounts if path in existing]
    return DeviceAccess(replace(access, runtime=engine.plain_runtime, devices=devices, mounts=mounts), notice=notice)


def choose_runtime(engine: Engine, options: RunOptions, device_request: DeviceRequest) -> RuntimeChoice:
    """Choose the runtime that --runtime names, or else the first of the stack's runtimes that the engine has.

    The stack's runtimes are different names for one runtime, so each may replace another.
    """
    requested = device_request.runtime
    if requested and engine.has_runtime(requested):
        return RuntimeChoice(requested)
    if requested and requested not in options.runtimes:
        return RuntimeChoice(None)
    for runtime in options.runtimes:
        if not engine.has_runtime(runtime):
            continue
        if requested:
            return RuntimeChoice(runtime, f"The engine has no runtime '{requested}'; using '{runtime}' instead.")
        return RuntimeChoice(runtime)
    return RuntimeChoice(None)


def missing_runtime(engine: Engine, options: RunOptions, device_request: DeviceRequest) -> str:
    """The part of a message that says which runtime the engine lacks, and which runtimes it has."""
    if device_request.runtime in (None, engine.plain_runtime, *options.runtimes):
        missing = " or ".join(repr(runtime) for runtime in options.runtimes)
    else:
        missing = repr(device_request.runtime)
    available = set(engine.runtimes)
    available.update(runtime for runtime in options.runtimes if engine.has_runtime(runtime))
    return f"the engine has no runtime {missing} (it has {', '.join(sorted(available))})"
