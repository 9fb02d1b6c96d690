"""A job's container on Podman. It is removed even if envbuild is killed."""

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
from envbuild.engine.podman_program import SHORT_SECONDS, PodmanResult, piped, read_text, timeout_error
from envbuild.errors import EnvbuildError
from envbuild.files import CHUNK, chunks, unique
from envbuild.model.proxies import quote_proxy_variables
from envbuild.runners.docker_options import access_options
from envbuild.runners.engine_output import read_output
from envbuild.runners.runner import KILLED, Access, Job, Outcome

# A shell script that waits until its stdin is closed, and then runs its arguments.
_RUN_AT_END_OF_INPUT = 'while read -r _; do :; done; exec "$@"'
_JOB_OPTIONS = (
    "--pull=never",
    "--no-healthcheck",
    "--env-host=false",
    "--systemd=false",
    # envbuild reads the output as it comes, so a log would only fill the host's journal.
    "--log-driver=none",
)


class PodmanContainer:
    def __init__(self, engine: PodmanEngine, job: Job) -> None:
        self.name = f"envbuild-{unique()}"
        self._engine = engine
        self._podman = engine.podman
        self._job = job
        self._runtime = job.access.runtime or engine.plain_runtime
        # If this is set, the container has the wrong runtime and must not be started.
        self._runtime_error: str | None = None

    @contextmanager
    def created(self) -> Iterator[None]:
        remover = self._start_remover()
        assert remover.stdin
        try:
            self._create(remover_pipe=remover.stdin)
            self._check_runtime()
            with tasks.stoppable(remover.stdin.close):
                if self._job.files:
                    self.put(self._job.files)
                yield
        finally:
            remover.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                remover.wait(SHORT_SECONDS)

    def _start_remover(self) -> "subprocess.Popen[bytes]":
        """Start a process that removes the container as soon as its stdin is closed.

        Podman has no daemon that could finish a removal after envbuild has ended. Both envbuild and `podman create`
        hold the other end of the pipe, so the removal comes after both, however they end.
        """
        remove = self._podman.command(*REMOVE_CONTAINER, self.name)
        return subprocess.Popen(
            ["/bin/sh", "-c", _RUN_AT_END_OF_INPUT, "sh", *remove],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _create(self, remover_pipe: IO[bytes]) -> None:
        tasks.stop_if_interrupted()
        with tempfile.NamedTemporaryFile() as env_file, tempfile.TemporaryFile() as stderr:
            arguments = self._create_arguments(Path(env_file.name))
            command = self._podman.command("create", *arguments, runtime=self._runtime)
            # This process is never killed, because `podman rm` does not find a container that is half created.
            process = subprocess.Popen(
                command,
                env=quote_proxy_variables(os.environ),
                stdin=subprocess.DEVNULL,
                stdout=remover_pipe,
                stderr=stderr,
                start_new_session=True,
            )
            try:
                exit_code = process.wait(SHORT_SECONDS)
            except subprocess.TimeoutExpired:
                raise timeout_error(SHORT_SECONDS) from None
            PodmanResult(exit_code, stdout="", stderr=read_text(stderr)).check()

    def _create_arguments(self, env_file: Path) -> list[str]:
        job = self._job
        remaining_env = _write_env_file(env_file, job.access.env)
        options = [*_JOB_OPTIONS, f"--name={self.name}", f"--env-file={env_file}", f"--network={job.access.network}"]
        options += run_options(self._engine, replace(job.access, env=remaining_env))
        options += [f"--label={name}={value}" for name, value in owner_label().items()]
        if job.access.network == "none":
            options.append("--http-proxy=false")
        if job.user:
            options.append(f"--user={job.user}")
        image = self._engine.stored_name(job.image)
        if job.through_entrypoint:
            return [*options, image, *job.command]
        program, *arguments = job.command
        return [*options, f"--entrypoint={json.dumps([program])}", image, *arguments]

    def _check_runtime(self) -> None:
        if self._runtime == self._engine.plain_runtime:
            return
        actual_runtime = self._inspect("{{.OCIRuntime}}")
        if actual_runtime != self._runtime:
            self._runtime_error = f"Podman ignored the runtime '{self._runtime}', and chose '{actual_runtime}'"

    def _inspect(self, template: str) -> str:
        return self._podman.check_output("container", "inspect", f"--format={template}", self.name).strip()

    def start(self) -> None:
        if self._runtime_error:
            raise refusal(self._engine.endpoint, self._runtime_error)
        self._podman.check_output("start", self.name)

    def run(self) -> Outcome:
        if self._runtime_error:
            return Outcome(None, self._runtime_error)
        with piped(self._podman.command("start", "--attach", self.name), subprocess.STDOUT) as process:
            assert process.stdout
            stream = iter(partial(os.read, process.stdout.fileno(), CHUNK), b"")
            output = read_output(self, self._job, stream, close_stream=process.kill)
            exit_code = process.wait()
        if output.timed_out:
            return Outcome(KILLED, output.text, timed_out=True)
        # The exit code alone does not tell whether Podman failed or the job's command did.
        if exit_code and not self._has_started():
            podman_error = PodmanResult(exit_code, stdout="", stderr=output.text).error_message
            return Outcome(None, refusal(self._engine.endpoint, podman_error).message)
        return Outcome(exit_code, output.text)

    def _has_started(self) -> bool:
        return self._inspect("{{.State.StartedAt.IsZero}}") == "false"

    def put(self, files: Mapping[str, bytes | Path]) -> None:
        archive = tarstream.archive({path.lstrip("/"): content for path, content in files.items()})
        # With --archive, the files would belong to the container's user, and not to root.
        arguments = ["cp", "--archive=false", "-", f"{self.name}:/"]
        self._podman.transfer(*arguments, stdin=archive, temp_parent=self._engine.temporary_folder).check()

    def kill(self) -> None:
        with suppress(EnvbuildError):
            self._podman.check_output("kill", self.name)

    def files_in(self, folder: str) -> Iterator[tuple[str, Iterator[bytes]]]:
        archive = self._podman.stream("cp", f"{self.name}:{folder}", "-")
        for member, stream in tarstream.read_files(archive):
            yield member.name.rpartition("/")[2], chunks(stream)
        # Read to the end of the stream, where a failure of `podman cp` is raised.
        for _ in archive:
            pass

    def testinfra_host(self) -> tuple[str, Mapping[str, str]]:
        return f"podman://{self.name}", dict(os.environ)


def _write_env_file(path: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Write variables to a file for --env-file, and return those that do not fit on one line of it.

    A file is safer than a command line, which every user can read. A proxy's URL may hold a password.
    """
    lines = []
    remaining = {}
    for name, value in env.items():
        if value.isprintable():
            lines.append(f"{name}={value}\n")
        else:
            remaining[name] = value
    path.write_text("".join(lines), encoding="utf-8")
    return remaining


def run_options(engine: PodmanEngine, access: Access) -> list[str]:
    """The options of `podman run` or `podman create`. The runtime is left out, because it goes before `run`."""
    # Unlike Docker, Podman limits the number of threads. The workers of a data loader soon reach that limit.
    options = ["--pids-limit=-1", *access_options(replace(access, runtime=None))]
    has_cards = bool(access.devices) or access.runtime not in (None, engine.plain_runtime)
    if has_cards or access.mounts:
        # SELinux would keep the container from the host's devices and files.
        options.append("--security-opt=label=disable")
    if has_cards and engine.is_rootless:
        # An ordinary user usually gets access to the cards through a group, such as video.
        options.append("--group-add=keep-groups")
    return options
