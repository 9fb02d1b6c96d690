"""run: starts an environment with its runtime, devices and options."""

from dataclasses import replace

from envbuild.errors import Unavailable
from envbuild.model.manifest import Manifest
from envbuild.runners.launch import Launch, RunRequest
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import Runner
from envbuild.session import Session
from envbuild.workflows.proving.check_runs import TestOptions, open_check_run


def prepare(
    session: Session, runner: Runner, manifest: Manifest, device_request: DeviceRequest, request: RunRequest
) -> Launch:
    with session.using_store():
        check_run = open_check_run(session, runner, manifest, TestOptions(device_request))
    access, obstacle = check_run.device_access.access, check_run.device_access.obstacle
    if obstacle and device_request.runtime and device_request.runtime == runner.plain_runtime:
        access = replace(access, runtime=device_request.runtime)
    elif obstacle:
        hint = "Run `envbuild doctor --stack STACK`."
        if runner.plain_runtime:
            hint += f" To start it with no card, give --runtime {runner.plain_runtime}."
        raise Unavailable("no-runtime", f"{manifest.label} cannot start: {obstacle}.", hint)
    return runner.launch(check_run.image, access, request)
