"""Docker as a runner. A job's files are copied into its container, so the engine may be on another host."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import docker.errors
import docker.types

from envbuild import tarstream, tasks
from envbuild.buildkit.docker import DockerBuilder
from envbuild.engine.client import EngineRefusal
from envbuild.engine.docker import DockerEngine
from envbuild.engine.endpoint import docker_program
from envbuild.engine.owner import OWNER_LABEL, owner_label
from envbuild.errors import EnvbuildError
from envbuild.files import chunks, unique
from envbuild.model.proving import RunOptions
from envbuild.places.engine_docker import DockerPlace
from envbuild.places.engine_images import EngineImages
from envbuild.places.store import StorePlace
from envbuild.progress import Progress
from envbuild.runners.docker_devices import docker_device_access
from envbuild.runners.docker_options import access_options, requested_options
from envbuild.runners.engine_output import read_output
from envbuild.runners.engine_runner import BaseEngineRunner
from envbuild.runners.kinds import RunnerContext
from envbuild.runners.launch import EngineLaunch, RunRequest
from envbuild.runners.open_engine import OpenEngine
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import KILLED, Access, DeviceAccess, Job, Outcome, Runner
from envbuild.runners.running import CHANNEL_KEY, RunningContainer


class _Log:
    """A container's output, from its start to its end."""

    def __init__(self, engine: DockerEngine, name: str) -> None:
        self._api = engine.api
        self._name = name
        self._stream = self._api.logs(name, stream=True, follow=True)
        self._is_closed = False

    def chunks(self) -> Iterator[bytes]:
        received = 0
        for chunk in self._stream:
            received += len(chunk)
            yield chunk
        if self._is_closed:
            return
        # Docker may end a followed log before its last lines. Once the container has stopped, the log is whole.
        self._api.wait(self._name)
        for chunk in self._api.logs(self._name, stream=True, follow=False):
            if len(chunk) > received:
                yield chunk[received:]
            received = max(0, received - len(chunk))

    def close(self) -> None:
        self._is_closed = True
        with suppress(OSError, AttributeError):
            self._stream.close()


class DockerContainer:
    def __init__(self, engine: DockerEngine, name: str, job: Job) -> None:
        self.name = name
        self._engine = engine
        self._job = job

    def start(self) -> None:
        with self._engine.translating_errors():
            self._engine.api.start(self.name)

    def run(self) -> Outcome:
        try:
            self.start()
        except EngineRefusal as refusal:
            return Outcome(None, refusal.message)
        with self._engine.translating_errors():
            log = _Log(self._engine, self.name)
            output = read_output(self, self._job, log.chunks(), log.close)
            exit_code = KILLED if output.timed_out else self._engine.api.wait(self.name)["StatusCode"]
        tasks.stop_if_interrupted()
        return Outcome(exit_code, output.text, timed_out=output.timed_out)

    def put(self, files: Mapping[str, bytes | Path]) -> None:
        with self._engine.translating_errors():
            archive = tarstream.archive({path.lstrip("/"): content for path, content in files.items()})
            self._engine.transfers.put_archive(self.name, "/", archive)

    def kill(self) -> None:
        with suppress(EnvbuildError), self._engine.translating_errors():
            self._engine.api.kill(self.name)

    def remove(self) -> None:
        """Once the engine has received this request, it finishes the removal even if this process ends."""
        with suppress(EnvbuildError), self._engine.translating_errors():
            self._engine.api.remove_container(self.name, v=True, force=True)

    def files_in(self, folder: str) -> Iterator[tuple[str, Iterator[bytes]]]:
        with self._engine.translating_errors():
            data, _ = self._engine.transfers.get_archive(self.name, folder)
            for member, stream in tarstream.read_files(data):
                yield member.name.rpartition("/")[2], chunks(stream)

    def testinfra_host(self) -> tuple[str, Mapping[str, str]]:
        return f"docker://{self.name}", self._engine.env


class DockerRunner(BaseEngineRunner[DockerEngine]):
    def place(self, image: str) -> DockerPlace:
        return DockerPlace(self.images, image)

    def device_access(self, image: str, options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
        return docker_device_access(self, self.engine, image, options, device_request)

    @contextmanager
    def created(self, job: Job) -> Iterator[DockerContainer]:
        # The name is known before the request, so an interrupt at any moment can still remove the container.
        container = DockerContainer(self.engine, f"envbuild-{unique()}", job)
        try:
            with tasks.stoppable(container.remove):
                with self.engine.translating_errors():
                    _create_container(self.engine, container.name, job)
                if job.files:
                    container.put(job.files)
                tasks.stop_if_interrupted()
                yield container
        finally:
            container.remove()

    def launch(self, image: str, access: Access, request: RunRequest) -> EngineLaunch:
        # This raises a clear error if there is no docker command to run.
        docker_program()
        options = ["--rm", "--pull=never", *access_options(access), *requested_options(request)]
        return EngineLaunch(
            program=["docker", *self.engine.cli_options],
            run_arguments=[*options, image, *request.command],
            remove_arguments=["rm", "--force", "--volumes"],
        )

    def running(self) -> list[RunningContainer]:
        with self.engine.translating_errors():
            summaries = self.engine.api.containers()
        running = []
        for summary in summaries:
            if OWNER_LABEL in (summary["Labels"] or {}):
                continue
            if container := self._inspect_container(summary["Id"]):
                running.append(container)
        return running

    def _inspect_container(self, container_id: str) -> RunningContainer | None:
        # Docker's list shows an image's id in place of a tag that has moved. Only `inspect` still shows the tag.
        with self.engine.translating_errors():
            try:
                data = self.engine.api.inspect_container(container_id)
            except docker.errors.NotFound:
                return None
        labels = data["Config"]["Labels"] or {}
        return RunningContainer(
            name=data["Name"].removeprefix("/"),
            image=data["Config"]["Image"],
            node=self.name,
            content=self._content_id(data["Image"]),
            channel=labels.get(CHANNEL_KEY),
        )


def open_engine(address: str | None, store: Callable[[], StorePlace], progress: Progress) -> OpenEngine:
    engine = DockerEngine(address, progress)
    return OpenEngine(engine, DockerBuilder(engine), lambda: DockerRunner(EngineImages(engine, store())))


def open_runner(context: RunnerContext) -> Runner:
    return context.engine_runner()


def _create_container(engine: DockerEngine, name: str, job: Job) -> None:
    access = job.access
    host_config = engine.api.create_host_config(
        runtime=access.runtime or engine.plain_runtime,
        network_mode=access.network,
        devices=list(access.devices),
        binds=list(access.mounts),
        shm_size=access.shm_size,
        device_requests=_gpu_requests(access.gpus),
        # The engine's default log driver may be one whose logs cannot be read back.
        log_config=docker.types.LogConfig(type="json-file"),
    )
    if job.through_entrypoint:
        entrypoint = None
        arguments = list(job.command)
    else:
        entrypoint = [job.command[0]]
        arguments = list(job.command[1:])
    engine.api.create_container(
        job.image,
        arguments,
        entrypoint=entrypoint,
        name=name,
        user=job.user,
        environment=dict(access.env),
        labels=owner_label(),
        host_config=host_config,
        network_disabled=not access.set_up_network,
        healthcheck={"test": ["NONE"]},
        use_config_proxy=access.network != "none",
    )


def _gpu_requests(gpus: str | None) -> list[docker.types.DeviceRequest] | None:
    """The API's form of `docker run --gpus`."""
    if not gpus:
        return None
    if gpus == "all":
        return [docker.types.DeviceRequest(capabilities=[["gpu"]], count=-1)]
    return [docker.types.DeviceRequest(capabilities=[["gpu"]], device_ids=gpus.split(","))]
