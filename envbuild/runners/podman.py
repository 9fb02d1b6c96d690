"""This machine's Podman as a runner."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from envbuild.engine.owner import OWNER_LABEL
from envbuild.engine.podman import REMOVE_CONTAINER, PodmanEngine, plain_name
from envbuild.model.proving import RunOptions
from envbuild.places.engine_images import EngineImages
from envbuild.places.engine_podman import PodmanPlace
from envbuild.runners.docker_options import requested_options
from envbuild.runners.kinds import RunnerContext
from envbuild.runners.launch import EngineLaunch, RunRequest
from envbuild.runners.options import DeviceRequest
from envbuild.runners.podman_container import PodmanContainer, run_options
from envbuild.runners.podman_devices import reach_cards, require_cdi_kind
from envbuild.runners.runner import Access, DeviceAccess, ImageSource, Job, Runner
from envbuild.runners.running import CHANNEL_KEY, RunningContainer


@dataclass(frozen=True)
class PodmanRunner:
    images: EngineImages[PodmanEngine]
    # The kind of CDI device that --resource names.
    resource: str | None = None

    @property
    def engine(self) -> PodmanEngine:
        return self.images.engine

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

    def place(self, image: str) -> PodmanPlace:
        return PodmanPlace(self.images, image)

    def obtain(self, image: ImageSource) -> str:
        image.copy_to(self.place(image.name))
        return image.name

    def discard(self, name: str, image_id: str) -> bool:
        return self.engine.untag(name) or not self.engine.inspect(name)

    def device_access(self, image: str, options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
        return reach_cards(self, self.engine, image, options, device_request, self.resource)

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

    @property
    def listed_address(self) -> str:
        return self.endpoint

    def running(self) -> list[RunningContainer]:
        running = []
        for listed in self.engine.containers():
            labels = listed["Labels"] or {}
            # Each pod has a container that only holds its namespaces.
            if OWNER_LABEL in labels or listed["IsInfra"]:
                continue
            # One that was started from a folder has no image.
            image = self.engine.inspect(f"sha256:{listed['ImageID']}") if listed["ImageID"] else None
            container = RunningContainer(
                listed["Names"][0],
                plain_name(listed["Image"]),
                node=self.name,
                content=image.content.id if image else None,
                channel=labels.get(CHANNEL_KEY),
            )
            running.append(container)
        return running

    def remove_orphans(self) -> None:
        self.engine.remove_orphans()


def open_runner(context: RunnerContext) -> Runner:
    runner = context.engine_runner()
    assert isinstance(runner, PodmanRunner)
    if context.site.resource is not None:
        require_cdi_kind(context.site.resource)
    return replace(runner, resource=context.site.resource)
