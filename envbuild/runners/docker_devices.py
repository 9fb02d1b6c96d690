"""Works out how a container on this engine reaches the cards."""

import shlex
from dataclasses import replace
from pathlib import Path

from envbuild.engine.client import Engine
from envbuild.model.proving import RunOptions
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import Access, DeviceAccess, Job, Runner, run_job


def reach_devices(
    runner: Runner, engine: Engine, image: str, options: RunOptions, device_request: DeviceRequest
) -> DeviceAccess:
    access = Access(env=dict(options.env), shm_size=options.shm_size)
    runtime, notice = choose_runtime(engine, options, device_request)
    plain = options.without_runtime if device_request.runtime in (None, engine.plain_runtime) else None
    if plain and runtime in (None, engine.plain_runtime):
        if plain.gpus:
            return DeviceAccess(access if device_request.runtime else replace(access, gpus=device_request.devices))
        present = _on_host(runner, image, options, [*plain.nodes, *plain.mounts])
        if cards := _cards(options, device_request, present):
            nodes = [*(f"{options.card_node}{card}" for card in cards), *plain.nodes]
            mounts = [f"{path}:{path}:ro" for path in plain.mounts if path in present]
            devices = [node for node in nodes if node in present]
            if nodes[0] in present:
                return DeviceAccess(replace(access, runtime=engine.plain_runtime, devices=devices, mounts=mounts))
        return DeviceAccess(
            Access(), f"{missing_runtime(engine, options, device_request)}, and its host has no {options.card_node}N"
        )
    if runtime is None and (device_request.runtime or options.runtimes):
        return DeviceAccess(Access(), missing_runtime(engine, options, device_request))
    selection = device_request.devices
    if selection == "all" and options.card_node:
        selection = ",".join(_cards(options, device_request, _on_host(runner, image, options, []))) or "0"
    env = {**access.env, **({options.select: selection} if options.select else {})}
    return DeviceAccess(replace(access, runtime=runtime or engine.plain_runtime, env=env), notice=notice)


def choose_runtime(engine: Engine, options: RunOptions, device_request: DeviceRequest) -> tuple[str | None, str | None]:
    """The runtime, and a notice if it stands in for the one that was asked for."""
    if device_request.runtime and engine.has_runtime(device_request.runtime):
        return device_request.runtime, None
    if device_request.runtime and device_request.runtime not in options.runtimes:
        return None, None
    found = next(filter(engine.has_runtime, options.runtimes), None)
    return (
        found,
        found
        and device_request.runtime
        and f"The engine has no runtime '{device_request.runtime}'; using '{found}' instead.",
    )


def missing_runtime(engine: Engine, options: RunOptions, device_request: DeviceRequest) -> str:
    wanted = (
        options.runtimes
        if device_request.runtime in (None, engine.plain_runtime, *options.runtimes)
        else [device_request.runtime]
    )
    known = sorted({*engine.runtimes, *filter(engine.has_runtime, options.runtimes)})
    return f"the engine has no runtime {' or '.join(map(repr, wanted))} (it has {', '.join(known)})"


def _cards(options: RunOptions, device_request: DeviceRequest, present: set[str]) -> list[str]:
    if device_request.chosen:
        return device_request.chosen
    numbers = (path.removeprefix(options.card_node or "") for path in present)
    return sorted(filter(str.isdigit, numbers), key=int)


def _on_host(runner: Runner, image: str, options: RunOptions, paths: list[str]) -> set[str]:
    """Which of the paths, and which cards' nodes, exist on the engine's host, which may be another machine."""
    if runner.is_local:
        node = Path(options.card_node or "/dev/null")
        return {path for path in paths if Path(path).exists()} | set(map(str, node.parent.glob(f"{node.name}[0-9]*")))
    words = [shlex.quote(path) for path in paths] + [f"{shlex.quote(options.card_node or '/dev/null')}[0-9]*"]
    script = f'for path in {" ".join(f"/.host{word}" for word in words)}; do ls -d "$path" 2>/dev/null; done'
    outcome = run_job(runner, Job(image, ["/bin/sh", "-c", script], 60, Access(mounts=["/:/.host:ro"]), user="0"))
    return {line.removeprefix("/.host") for line in outcome.output.splitlines()}
