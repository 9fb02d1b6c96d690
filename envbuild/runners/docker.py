"""Docker as a runner: containers that never outlive the command. Files are copied in, so it may be remote."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import docker.errors
import docker.types

from envbuild import tarstream, tasks
from envbuild.engine.client import EngineRefusal
from envbuild.engine.docker import DockerEngine
from envbuild.engine.endpoint import docker_program
from envbuild.engine.owner import OWNER_LABEL, owner_label
from envbuild.errors import EnvbuildError
from envbuild.files import chunks, unique
from envbuild.model.proving import RunOptions
from envbuild.places.engine_docker import DockerPlace
from envbuild.places.engine_images import EngineImages
from envbuild.runners.docker_devices import reach_devices
from envbuild.runners.docker_options import access_options, requested_options
from envbuild.runners.engine_output import KILLED, follow
from envbuild.runners.kinds import RunnerContext
from envbuild.runners.launch import EngineLaunch, RunRequest
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import Access, DeviceAccess, ImageSource, Job, Outcome, Runner
from envbuild.runners.running import CHANNEL_KEY, RunningContainer


class DockerContainer:
    def __init__(self, engine: DockerEngine, name: str, job: Job) -> None:
        self._engine, self.name, self._job = engine, name, job

    def start(self) -> None:
        with self._engine.talking():
            self._engine.api.start(self.name)

    def run(self) -> Outcome:
        try:
            self.start()
        except EngineRefusal as refusal:
            return Outcome(None, refusal.message)
        with self._engine.talking():
            stream = self._engine.api.logs(self.name, stream=True, follow=True)

            def hang_up() -> None:
                with suppress(OSError, AttributeError):
                    stream.close()

            output, timed_out = follow(self, self._job, stream, hang_up)
            exit_code = KILLED if timed_out else self._engine.api.wait(self.name)["StatusCode"]
        tasks.stop_if_interrupted()
        return Outcome(exit_code, output, timed_out)

    def put(self, files: Mapping[str, bytes | Path]) -> None:
        with self._engine.talking():
            archive = tarstream.archive({path.lstrip("/"): content for path, content in files.items()})
            self._engine.transfers.put_archive(self.name, "/", archive)

    def kill(self) -> None:
        with suppress(EnvbuildError), self._engine.talking():
            self._engine.api.kill(self.name)

    def remove(self) -> None:
        """Once the engine has this request, it finishes it, even if this process has ended."""
        with suppress(EnvbuildError), self._engine.talking():
            self._engine.api.remove_container(self.name, v=True, force=True)

    def files_in(self, folder: str) -> Iterator[tuple[str, Iterator[bytes]]]:
        with self._engine.talking():
            data, _ = self._engine.transfers.get_archive(self.name, folder)
            for member, stream in tarstream.read_files(data):
                yield member.name.rpartition("/")[2], chunks(stream)

    def testinfra_host(self) -> tuple[str, Mapping[str, str]]:
        return f"docker://{self.name}", self._engine.env


class DockerRunner:
    def __init__(self, images: EngineImages[DockerEngine]) -> None:
        self._images, self.engine = images, images.engine

    @property
    def name(self) -> str:
        return self.engine.name

    @property
    def endpoint(self) -> str:
        return self.engine.endpoint

    @property
    def platform(self) -> str:
        return self.engine.platform

    @property
    def is_local(self) -> bool:
        return self.engine.is_local

    @property
    def plain_runtime(self) -> str | None:
        return self.engine.plain_runtime

    def place(self, image: str) -> DockerPlace:
        return DockerPlace(self._images, image)

    def obtain(self, image: ImageSource) -> str:
        image.copy_to(self.place(image.name))
        return image.name

    def discard(self, name: str, image_id: str) -> bool:
        return self.engine.untag(name) or not self.engine.inspect(name)

    def device_access(self, image: str, options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
        return reach_devices(self, self.engine, image, options, device_request)

    @contextmanager
    def created(self, job: Job) -> Iterator[DockerContainer]:
        # The name is known before the request, so an interrupt at any moment can still remove the container.
        container = DockerContainer(self.engine, f"envbuild-{unique()}", job)
        try:
            with tasks.stoppable(container.remove):
                with self.engine.talking():
                    _create(self.engine, container.name, job)
                if job.files:
                    container.put(job.files)
                tasks.stop_if_interrupted()
                yield container
        finally:
            container.remove()

    def launch(self, image: str, access: Access, request: RunRequest) -> EngineLaunch:
        docker_program()
        options = ["--rm", "--pull=never", *access_options(access), *requested_options(request)]
        return EngineLaunch(
            program=["docker", *self.engine.cli_options],
            run_arguments=[*options, image, *request.command],
            remove_arguments=["rm", "--force", "--volumes"],
        )

    @property
    def listed_address(self) -> str:
        return self.endpoint

    def running(self) -> list[RunningContainer]:
        with self.engine.talking():
            listed = [one for one in self.engine.api.containers() if OWNER_LABEL not in (one["Labels"] or {})]
        return [container for one in listed if (container := self._described(one["Id"]))]

    def _described(self, container_id: str) -> RunningContainer | None:
        """The list shows an image's id in place of a tag that has moved, so the container itself is asked."""
        with self.engine.talking():
            try:
                found = self.engine.api.inspect_container(container_id)
            except docker.errors.NotFound:
                return None
        image = self.engine.inspect(found["Image"])
        return RunningContainer(
            found["Name"].removeprefix("/"),
            found["Config"]["Image"],
            node=self.name,
            content=image.content.id if image else None,
            channel=(found["Config"]["Labels"] or {}).get(CHANNEL_KEY),
        )

    def remove_orphans(self) -> None:
        self.engine.remove_orphans()


def open_runner(context: RunnerContext) -> Runner:
    return context.engine_runner()


def _create(engine: DockerEngine, name: str, job: Job) -> None:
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
        labels=owner_label(),
        host_config=host,
        network_disabled=not access.set_up_network,
        healthcheck={"test": ["NONE"]},
        use_config_proxy=access.network != "none",
    )
