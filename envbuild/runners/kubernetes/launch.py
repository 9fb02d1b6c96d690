"""`envbuild run` as a Kubernetes Job. The Job's output is followed, but it has no input and no terminal."""

import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import yaml

from envbuild.errors import BadInput, Unavailable
from envbuild.runners.kubernetes.address import Connection
from envbuild.runners.kubernetes.container import remedy_for
from envbuild.runners.kubernetes.objects import Object
from envbuild.runners.launch import OnOutput, RunRequest, parse_env_options
from envbuild.runners.runner import Access, Container, Job

_TIMEOUT_SECONDS = 7 * 86400


def job_for(image: str, access: Access, request: RunRequest) -> Job:
    if request.network not in (None, "host", "none"):
        raise BadInput("usage", f"A pod cannot join the network '{request.network}'.", "Leave it out, or give host.")
    if request.no_entrypoint and not request.command:
        raise BadInput("usage", "In a pod, --no-entrypoint needs a command.", "Give one after --.")
    access = replace(
        access,
        env={**access.env, **parse_env_options(request.env)},
        mounts=[*access.mounts, *request.volumes],
        network=request.network or "none",
    )
    return Job(image, request.command, _TIMEOUT_SECONDS, access, through_entrypoint=not request.no_entrypoint)


@dataclass(frozen=True)
class JobLaunch:
    connection: Connection
    # The Job that `text` shows, for a user to create with kubectl.
    printed_job: Object
    job: Job
    create: Callable[[Job], AbstractContextManager[Container]]

    @property
    def words(self) -> None:
        return None

    @property
    def text(self) -> str:
        context = ["--context", self.connection.context] if self.connection.context else []
        command = shlex.join(["kubectl", *context, "--namespace", self.connection.namespace, "create", "-f", "-"])
        document = yaml.safe_dump(self.printed_job, sort_keys=False, allow_unicode=True)
        # A user's text cannot end the here-document early, because YAML indents every line of a value.
        return f"{command} <<'END'\n{document}END"

    def run(self, on_output: OnOutput) -> int:
        job = replace(self.job, on_output=lambda _container, output: on_output(output))
        with self.create(job) as container:
            outcome = container.run()
        if outcome.exit_code is None:
            raise Unavailable("job-not-run", f"The job did not run: {outcome.output}", remedy_for(outcome))
        return outcome.exit_code
