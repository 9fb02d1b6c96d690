"""`envbuild run` as a Job. Its output is followed; it has no input and no terminal."""

import os
import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import yaml

from envbuild.errors import BadInput, Unavailable
from envbuild.runners.kubernetes.address import Connection
from envbuild.runners.kubernetes.template import Object
from envbuild.runners.launch import OnOutput, RunRequest
from envbuild.runners.runner import Access, Container, Job

_WEEK = 7 * 86400


def job_for(image: str, access: Access, request: RunRequest) -> Job:
    if request.network not in (None, "host", "none"):
        raise BadInput("usage", f"A pod cannot join the network '{request.network}'.", "Leave it out, or give host.")
    if request.no_entrypoint and not request.command:
        raise BadInput("usage", "In a pod, --no-entrypoint needs a command.", "Give one after --.")
    env = dict(access.env)
    for variable in request.env:
        name, equals, value = variable.partition("=")
        if equals:
            env[name] = value
        elif name in os.environ:
            env[name] = os.environ[name]
    access = replace(access, env=env, mounts=[*access.mounts, *request.volumes], network=request.network or "none")
    return Job(image, request.command, _WEEK, access, through_entrypoint=not request.no_entrypoint)


@dataclass(frozen=True)
class JobLaunch:
    connection: Connection
    # The same job, for someone to create by hand.
    by_hand: Object
    job: Job
    created: Callable[[Job], AbstractContextManager[Container]]

    @property
    def words(self) -> None:
        return None

    @property
    def text(self) -> str:
        context = ["--context", self.connection.context] if self.connection.context else []
        command = shlex.join(["kubectl", *context, "--namespace", self.connection.namespace, "create", "-f", "-"])
        # No line of a Job's YAML can be this word alone, since every value is indented.
        return f"{command} <<'END'\n{yaml.safe_dump(self.by_hand, sort_keys=False, allow_unicode=True)}END"

    def run(self, on_output: OnOutput) -> int:
        job = replace(self.job, on_output=lambda _container, output: on_output(output))
        with self.created(job) as container:
            outcome = container.run()
        if outcome.exit_code is None:
            remedy = outcome.hold_up.remedy if outcome.hold_up else "Check the command."
            raise Unavailable("job-not-run", f"The job did not run: {outcome.output}", remedy)
        return outcome.exit_code
