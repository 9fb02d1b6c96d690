"""Containers that never outlive the command. Files go in by copy, so the engine may be remote."""

import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import docker.errors
import docker.types

from envbuild import tarstream, tasks
from envbuild.engine.client import Engine, EngineRefusal
from envbuild.errors import EnvbuildError
from envbuild.files import unique

OWNER_LABEL = "envbuild.owner"
_MOST_OUTPUT = 32 << 20
_KILLED = 137


@dataclass(frozen=True)
class Access:
    """How a container reaches devices and the engine's host."""

    runtime: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    devices: Sequence[str] = ()
    # As for `docker run --volume`: SOURCE:TARGET[:ro].
    mounts: Sequence[str] = ()
    gpus: str | None = None
    shm_size: str | None = None
    network: str = "none"
    # Without /etc/hosts and the like, a container starts in four fifths of the time.
    set_up_network: bool = True

    def cli_options(self) -> list[str]:
        gpus = self.gpus and (self.gpus if self.gpus == "all" else f'"device={self.gpus}"')
        single = {"runtime": self.runtime, "gpus": gpus, "shm-size": self.shm_size}
        return [
            *(f"--{name}={value}" for name, value in single.items() if value),
            *(f"--env={name}={value}" for name, value in self.env.items()),
            *(f"--device={device}" for device in self.devices),
            *(f"--volume={mount}" for mount in self.mounts),
        ]


@dataclass(frozen=True)
class Job:
    image: str
    command: Sequence[str]
    timeout: float
    access: Access
    # Absolute path in the container to content.
    files: Mapping[str, bytes | Path] = field(default_factory=dict)
    through_entrypoint: bool = False
    user: str | None = None
    # Output that shows that the command began, and how long to wait for it.
    sign_of_life: tuple[str, float] | None = None
    on_output: "Callable[[Container, bytes], None] | None" = None


@dataclass(frozen=True)
class Outcome:
    # None when the container did not start; the output then says why.
    exit_code: int | None
    output: str
    timed_out: bool = False


class Container:
    def __init__(self, engine: Engine, name: str, job: Job) -> None:
        self._engine, self.name, self._job = engine, name, job

    def start(self) -> None:
        with self._engine.talking():
            self._engine.api.start(self.name)

    def run(self) -> Outcome:
        try:
            self.start()
        except EngineRefusal as refusal:
            return Outcome(None, refusal.message)
        expired = threading.Event()
        output = bytearray()
        sign, patience = self._job.sign_of_life or ("", self._job.timeout)

        with self._engine.talking():
            stream = self._engine.api.logs(self.name, stream=True, follow=True)

            def expire(only_if_silent: bool) -> None:
                if not (only_if_silent and sign.encode() in output):
                    expired.set()
                    self.kill()
                    # A process that is stuck in a driver outlives the kill, and would keep the stream open.
                    with suppress(OSError, AttributeError):
                        stream.close()

            with _timer(self._job.timeout, lambda: expire(False)), _timer(patience, lambda: expire(True)):
                for chunk in stream:
                    output += chunk
                    if self._job.on_output:
                        self._job.on_output(self, chunk)
                    if len(output) > _MOST_OUTPUT:
                        del output[_MOST_OUTPUT // 4 : _MOST_OUTPUT // 2]
            exit_code = _KILLED if expired.is_set() else self._engine.api.wait(self.name)["StatusCode"]
        tasks.stop_if_interrupted()
        return Outcome(exit_code, output.decode(errors="replace"), expired.is_set())

    def put(self, files: Mapping[str, bytes | Path]) -> None:
        with self._engine.talking():
            archive = tarstream.archive({path.lstrip("/"): content for path, content in files.items()})
            self._engine.api.put_archive(self.name, "/", archive)

    def kill(self) -> None:
        with suppress(EnvbuildError), self._engine.talking():
            self._engine.api.kill(self.name)

    def files_in(self, folder: str) -> Iterator[tuple[str, Iterator[bytes]]]:
        with self._engine.talking():
            data, _ = self._engine.api.get_archive(self.name, folder)
            for name, stream in tarstream.read_files(data):
                yield name.rpartition("/")[2], iter(stream.read1, b"")


@contextmanager
def _timer(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def created(engine: Engine, job: Job) -> Iterator[Container]:
    # The name is known before the request, so an interrupt at any moment can still remove the container.
    container = Container(engine, f"envbuild-{unique()}", job)
    try:
        with tasks.stoppable(container.kill):
            with engine.talking():
                _create(engine, container.name, job)
            if job.files:
                container.put(job.files)
            tasks.stop_if_interrupted()
            yield container
    finally:
        with suppress(EnvbuildError), engine.talking():
            engine.api.remove_container(container.name, v=True, force=True)


def run(engine: Engine, job: Job) -> Outcome:
    with created(engine, job) as container:
        return container.run()


def _create(engine: Engine, name: str, job: Job) -> None:
    access = job.access
    gpus = {"count": -1} if access.gpus == "all" else {"device_ids": (access.gpus or "").split(",")}
    host = engine.api.create_host_config(
        runtime=access.runtime or engine.plain_runtime,
        network_mode=access.network,
        devices=list(access.devices),
        binds=list(access.mounts),
        shm_size=access.shm_size,
        device_requests=[docker.types.DeviceRequest(capabilities=[["gpu"]], **gpus)] if access.gpus else None,
        # The engine's own log driver may be one that cannot be read back.
        log_config=docker.types.LogConfig(type="json-file"),
    )
    engine.api.create_container(
        job.image,
        list(job.command if job.through_entrypoint else job.command[1:]),
        entrypoint=None if job.through_entrypoint else [job.command[0]],
        name=name,
        user=job.user,
        environment=dict(access.env),
        labels={OWNER_LABEL: f"{_machine()}:{os.getpid()}"},
        host_config=host,
        network_disabled=not access.set_up_network,
        healthcheck={"test": ["NONE"]},
        use_config_proxy=access.network != "none",
    )


def _machine() -> str:
    """Process ids mean something only within one host and one PID namespace."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}/{namespace.stat().st_ino if namespace.exists() else 0}"


def remove_orphans(engine: Engine) -> None:
    """Remove the containers of commands on this machine that were killed outright; one may still hold a card."""
    with engine.talking():
        for container in engine.api.containers(all=True, filters={"label": OWNER_LABEL}):
            machine, _, process = container["Labels"][OWNER_LABEL].rpartition(":")
            if machine == _machine() and not _is_running(int(process)):
                with suppress(docker.errors.APIError):
                    engine.api.remove_container(container["Id"], v=True, force=True)


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
