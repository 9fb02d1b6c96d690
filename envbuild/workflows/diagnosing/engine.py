"""Findings about the default engine: whether it answers, whether it can build, and its container runtime."""

from envbuild.errors import EnvbuildError
from envbuild.model.stack import Stack
from envbuild.results import Finding
from envbuild.runners.docker_devices import choose_runtime, missing_runtime
from envbuild.runners.options import DeviceRequest
from envbuild.session import Session


def check_engine(session: Session) -> Finding:
    try:
        engine = session.engine
        return Finding("engine", "ok", f"{engine.describe().title}, {engine.platform}, at {engine.endpoint}")
    except EnvbuildError as error:
        return Finding("engine", "failed", error.message, error.hint)


def check_buildkit(session: Session) -> Finding:
    try:
        return Finding("buildkit", "ok", f"through {session.builder.program()}")
    except EnvbuildError as error:
        return Finding("buildkit", "failed", error.message, error.hint)


def check_runtime(session: Session, stack: Stack | None, device_request: DeviceRequest) -> Finding:
    engine = session.engine
    run_options = (stack or Stack()).run
    runtime, notice = choose_runtime(engine, run_options, device_request)
    needs_runtime = run_options.runtimes or device_request.runtime
    if runtime or not needs_runtime:
        return Finding("runtime", "ok", notice or runtime or ", ".join(engine.runtimes))

    if engine.is_local:
        cdi_kind = session.runner.device_access("", run_options, device_request).access.resource
        if cdi_kind:
            return Finding("runtime", "ok", f"none is needed: the cards are CDI devices of the kind {cdi_kind}")

    message = missing_runtime(engine, run_options, device_request)
    remedy = f"Install the vendor's container toolkit, {engine.describe().how_to_add_runtime}."
    if run_options.without_runtime and not device_request.runtime:
        return Finding("runtime", "warning", f"{message}; the cards will be passed in without one", remedy)
    return Finding("runtime", "failed", message, remedy)
