"""The Podman of this machine as a runner."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from envbuild.buildkit.podman import PodmanBuilder
from envbuild.engine.owner import OWNER_LABEL
from envbuild.engine.podman import REMOVE_CONTAINER, PodmanEngine, plain_name
from envbuild.engine.podman_program import ADDRESS
from envbuild.model.proving import RunOptions
from envbuild.places.engine_images import EngineImages
from envbuild.places.engine_podman import PodmanPlace
from envbuild.places.store import StorePlace
from envbuild.progress import Progress
from envbuild.runners.docker_options import requested_options
from envbuild.runners.engine_runner import BaseEngineRunner
from envbuild.runners.kinds import RunnerContext
from envbuild.runners.launch import EngineLaunch, RunRequest
from envbuild.runners.open_engine import OpenEngine
from envbuild.runners.options import DeviceRequest
from envbuild.runners.podman_container import PodmanContainer, run_options
from envbuild.runners.podman_devices import podman_device_access, require_cdi_kind
from envbuild.runners.runner import Access, DeviceAccess, Job, Runner
from envbuild.runners.running import CHANNEL_KEY, RunningContainer


class PodmanRunner(BaseEngineRunner[PodmanEngine]):
    def __init__(self, images: EngineImages[PodmanEngine], cdi_kind: str | None = None) -> None:
        """`cdi_kind` is the value of --resource."""
        super().__init__(images)
        self._cdi_kind = cdi_kind

    def place(self, image: str) -> PodmanPlace:
        return PodmanPlace(self.images, image)

    def device_access(self, image: str, options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
        return podman_device_access(self, self.engine, image, options, device_request, cdi_kind=self._cdi_kind)

    @contextmanager
    def created(self, job: Job) -> Iterator[PodmanContainer]:
        container = PodmanContainer(self.engine, job)
        with container.created():
            yield container

    def launch(self, image: str, access: Access, request: RunRequest) -> EngineLaunch:
        runtime = [f"--runtime={access.runtime}"] if access.runtime else []
        options = ["--rm", "--pull=never", *run_options(self.engine, access), *requested_options(request)]
        return EngineLaunch(
            program=["podman", *runtime],
            run_arguments=[*options, self.engine.stored_name(image), *request.command],
            remove_arguments=REMOVE_CONTAINER,
        )

    def running(self) -> list[RunningContainer]:
        running = []
        for summary in self.engine.containers():
            labels = summary["Labels"] or {}
            # An infra container only holds the namespaces of a pod.
            if OWNER_LABEL in labels or summary["IsInfra"]:
                continue
            # A container that was started with --rootfs has no image.
            image_id = summary["ImageID"]
            container = RunningContainer(
                name=summary["Names"][0],
                image=plain_name(summary["Image"]),
                node=self.name,
                content=self._content_id(f"sha256:{image_id}") if image_id else None,
                channel=labels.get(CHANNEL_KEY),
            )
            running.append(container)
        return running


def open_engine(address: str | None, store: Callable[[], StorePlace], progress: Progress) -> OpenEngine:
    engine = PodmanEngine(address or ADDRESS, progress)
    return OpenEngine(engine, PodmanBuilder(engine), lambda: PodmanRunner(EngineImages(engine, store())))


def open_runner(context: RunnerContext) -> Runner:
    shared_runner = context.engine_runner()
    assert isinstance(shared_runner, PodmanRunner)
    if context.site.resource is not None:
        require_cdi_kind(context.site.resource)
    return PodmanRunner(shared_runner.images, cdi_kind=context.site.resource)
