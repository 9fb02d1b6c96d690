"""run: starts an environment with its runtime, devices and options."""

from dataclasses import dataclass, replace

from envbuild.errors import Refused, Unavailable
from envbuild.model.manifest import Manifest
from envbuild.results import RunResult
from envbuild.runners.launch import Launch, OnOutput
from envbuild.runners.launch import RunRequest as RunRequest
from envbuild.runners.options import DeviceRequest, Site
from envbuild.runners.runner import Access, DeviceAccess, Runner
from envbuild.session import Session
from envbuild.workflows.proving.check_runs import TestOptions, open_check_run
from envbuild.workflows.reading.refs import resolve


@dataclass(frozen=True)
class RunOptions:
    request: RunRequest
    device_request: DeviceRequest
    engine: str | None
    site: Site
    # If this is False, nothing is started, and the result only says how to start the container.
    start: bool
    on_output: OnOutput | None


def run(session: Session, ref: str, options: RunOptions) -> RunResult:
    launch = _prepare(session, resolve(session, ref), options)
    argv = list(launch.words) if launch.words else None
    if not options.start:
        return RunResult(script=launch.text, argv=argv, exit_code=None, output="")

    # The output goes into the result only if the caller does not take it as it comes.
    chunks: list[bytes] = []
    exit_code = launch.run(options.on_output or chunks.append)
    output = b"".join(chunks).decode(errors="replace")
    result = RunResult(script=launch.text, argv=argv, exit_code=exit_code, output=output)
    if exit_code:
        result.error = Refused("command-failed", f"The command exited with code {exit_code}.", "Read its output.")
        # envbuild exits with the command's own code, as `docker run` does.
        result.error.exit_code = exit_code
    return result


def _prepare(session: Session, manifest: Manifest, options: RunOptions) -> Launch:
    runner = session.runner_named(options.engine, options.site)
    with session.using_store():
        check_run = open_check_run(session, runner, manifest, TestOptions(options.device_request))
    access = _require_access(runner, manifest, check_run.device_access, options.device_request.runtime)
    return runner.launch(check_run.image, access, options.request)


def _require_access(runner: Runner, manifest: Manifest, device_access: DeviceAccess, runtime: str | None) -> Access:
    if not device_access.obstacle:
        return device_access.access
    if runtime and runtime == runner.plain_runtime:
        # The user has asked to run without a card.
        return replace(device_access.access, runtime=runtime)
    hint = "Run `envbuild doctor --stack STACK`."
    if runner.plain_runtime:
        hint += f" To start it with no card, give --runtime {runner.plain_runtime}."
    raise Unavailable("no-runtime", f"{manifest.label} cannot start: {device_access.obstacle}.", hint)
