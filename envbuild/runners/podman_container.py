"""A container on Podman, which never outlives the command."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from envbuild import tarstream, tasks
from envbuild.engine.client import refusal
from envbuild.engine.owner import owner_label
from envbuild.engine.podman import REMOVE_CONTAINER, PodmanEngine
from envbuild.engine.podman_program import SHORT_SECONDS, Answer, explanation, no_answer, output_of, piped
from envbuild.errors import EnvbuildError
from envbuild.files import CHUNK, chunks, unique
from envbuild.model.proxies import quote_proxy_variables
from envbuild.runners.docker_options import access_options
from envbuild.runners.engine_output import KILLED, follow
from envbuild.runners.runner import Access, Job, Outcome

# Runs its arguments once its input has closed.
_AT_END_OF_INPUT = 'while read -r _; do :; done; exec "$@"'
_JOB_OPTIONS = (
    *("--pull=never", "--no-healthcheck", "--env-host=false", "--systemd=false"),
    # The output is read as it comes, and would only fill the host's journal.
    "--log-driver=none",
)


class PodmanContainer:
    def __init__(self, engine: PodmanEngine, job: Job) -> None:
        self._engine, self._podman, self._job = engine, engine.podman, job
        self._runtime = job.access.runtime or engine.plain_runtime
        self.name = f"envbuild-{unique()}"
        # Why it must not be started, if so.
        self._obstacle: str | None = None

    @contextmanager
    def created(self) -> Iterator[None]:
        # Podman has no daemon that would finish a removal, so a process of its own does. It waits for a pipe that
        # this process and `podman create` hold, and so it comes after both, however they end.
        command = ["/bin/sh", "-c", _AT_END_OF_INPUT, "sh", *self._podman.command(*REMOVE_CONTAINER, self.name)]
        remover = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
        )
        assert remover.stdin
        try:
            self._create(remover.stdin)
            with tasks.stoppable(remover.stdin.close):
                if self._job.files:
                    self.put(self._job.files)
                yield
        finally:
            remover.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                remover.wait(SHORT_SECONDS)

    def _create(self, output: IO[bytes]) -> None:
        tasks.stop_if_interrupted()
        with tempfile.NamedTemporaryFile() as variables, tempfile.TemporaryFile() as errors:
            command = self._podman.command("create", *self._arguments(Path(variables.name)), runtime=self._runtime)
            # It is never killed: half a container is one that `podman rm` does not find.
            process = subprocess.Popen(
                command,
                env=quote_proxy_variables(os.environ),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
            try:
                exit_code = process.wait(SHORT_SECONDS)
            except subprocess.TimeoutExpired:
                raise no_answer(SHORT_SECONDS) from None
            errors.seek(0)
            output_of(Answer(exit_code, "", errors.read().decode(errors="replace")))
        if self._runtime != self._engine.plain_runtime:
            used = self._podman.call("container", "inspect", "--format={{.OCIRuntime}}", self.name).strip()
            if used != self._runtime:
                self._obstacle = f"Podman ignored the runtime '{self._runtime}', and chose '{used}'"

    def _arguments(self, variables: Path) -> list[str]:
        job, access = self._job, self._job.access
        # Anyone may read a command line, and a proxy's URL may hold a password. The file takes a line for each.
        in_file = {name: value for name, value in access.env.items() if value.isprintable()}
        variables.write_text("".join(f"{name}={value}\n" for name, value in in_file.items()), encoding="utf-8")
        others = {name: value for name, value in access.env.items() if name not in in_file}

        options = [*_JOB_OPTIONS, f"--name={self.name}", f"--env-file={variables}", f"--network={access.network}"]
        options += run_options(self._engine, replace(access, env=others))
        options += [f"--label={name}={value}" for name, value in owner_label().items()]
        if access.network == "none":
            options.append("--http-proxy=false")
        if job.user:
            options.append(f"--user={job.user}")
        image = self._engine.stored_name(job.image)
        if job.through_entrypoint:
            return [*options, image, *job.command]
        return [*options, f"--entrypoint={json.dumps([job.command[0]])}", image, *job.command[1:]]

    def start(self) -> None:
        if self._obstacle:
            raise refusal(self._engine.endpoint, self._obstacle)
        self._podman.call("start", self.name)

    def run(self) -> Outcome:
        if self._obstacle:
            return Outcome(None, self._obstacle)
        with piped(self._podman.command("start", "--attach", self.name), subprocess.STDOUT) as process:
            assert process.stdout
            stream = iter(partial(os.read, process.stdout.fileno(), CHUNK), b"")
            output, timed_out = follow(self, self._job, stream, process.kill)
            exit_code = process.wait()
        if timed_out:
            return Outcome(KILLED, output, timed_out=True)
        # Podman's own exit codes are ones that a command may have too.
        if exit_code and not self._has_started():
            return Outcome(None, refusal(self._engine.endpoint, explanation(Answer(exit_code, "", output))).message)
        return Outcome(exit_code, output)

    def _has_started(self) -> bool:
        answer = self._podman.call("container", "inspect", "--format={{.State.StartedAt.IsZero}}", self.name)
        return answer.strip() == "false"

    def put(self, files: Mapping[str, bytes | Path]) -> None:
        archive = tarstream.archive({path.lstrip("/"): content for path, content in files.items()})
        # With --archive, the files would belong to the container's user, and not to root.
        arguments = ["cp", "--archive=false", "-", f"{self.name}:/"]
        output_of(self._podman.transfer(*arguments, given=archive, beside=self._engine.temporary_folder))

    def kill(self) -> None:
        with suppress(EnvbuildError):
            self._podman.call("kill", self.name)

    def files_in(self, folder: str) -> Iterator[tuple[str, Iterator[bytes]]]:
        archive = self._podman.stream("cp", f"{self.name}:{folder}", "-")
        for member, stream in tarstream.read_files(archive):
            yield member.name.rpartition("/")[2], chunks(stream)
        # Only at the very end does Podman say whether that was all.
        for _ in archive:
            pass

    def testinfra_host(self) -> tuple[str, Mapping[str, str]]:
        return f"podman://{self.name}", dict(os.environ)


def run_options(engine: PodmanEngine, access: Access) -> list[str]:
    """All but the runtime, which is an option of podman itself."""
    # Docker has no such limit, and a loader's workers with their threads soon reach Podman's.
    options = ["--pids-limit=-1", *access_options(replace(access, runtime=None))]
    has_cards = bool(access.devices) or access.runtime not in (None, engine.plain_runtime)
    if has_cards or access.mounts:
        # SELinux would keep the container from the host's devices and files.
        options.append("--security-opt=label=disable")
    if has_cards and engine.is_rootless:
        # A user mostly has the cards through a group, such as video.
        options.append("--group-add=keep-groups")
    return options
