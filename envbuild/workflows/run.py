"""run: starts an environment with its runtime, devices and options."""

from dataclasses import replace

from envbuild.errors import Unavailable
from envbuild.model.manifest import Manifest
from envbuild.runners.launch import Launch, RunRequest
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import Runner
from envbuild.session import Session
from envbuild.workflows.trials import TestOptions, open_trial


def prepare(session: Session, runner: Runner, manifest: Manifest, wish: DeviceRequest, request: RunRequest) -> Launch:
    with session.using_store():
        trial = open_trial(session, runner, manifest, TestOptions(wish))
    access, obstacle = trial.reach.access, trial.reach.obstacle
    if obstacle and wish.runtime and wish.runtime == runner.plain_runtime:
        access = replace(access, runtime=wish.runtime)
    elif obstacle:
        hint = "Run `envbuild doctor --stack STACK`."
        if runner.plain_runtime:
            hint += f" To start it with no card, give --runtime {runner.plain_runtime}."
        raise Unavailable("no-runtime", f"{manifest.label} cannot start: {obstacle}.", hint)
    return runner.launch(trial.image, access, request)
