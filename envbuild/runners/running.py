"""Running containers, as Docker, Podman and Kubernetes list them, and the channel that each follows."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from envbuild.model.names import ImageName, id_in_tag

# The annotation or label that names the channel which a workload follows.
CHANNEL_KEY = "envbuild/channel"


@dataclass(frozen=True)
class RunningContainer:
    # On Kubernetes, this is the name of the pod.
    name: str
    # The name that the container was started with. A tag may have moved since then.
    image: str
    namespace: str | None = None
    node: str | None = None
    # The image that really runs. An engine knows its id (`Image.id`). A cluster knows its digest in the registry.
    content: str | None = None
    digest: str | None = None
    channel: str | None = None


@runtime_checkable
class ListsContainers(Protocol):
    @property
    def listed_address(self) -> str:
        """The address of the engine, cluster or namespace that `running` has listed."""

    def running(self) -> list[RunningContainer]:
        """All running containers, except envbuild's own checks."""


def is_in_repository(image: str, channel: ImageName) -> bool:
    if not ImageName.is_valid(image):
        return False
    return ImageName.parse(image).in_full().repository == channel.in_full().repository


def follows(channel: ImageName, image: str, annotation: str | None) -> bool:
    """True if a container with this image and annotation is meant to follow the channel.

    Several channels may share a repository. The annotation, or else the tag, then tells them apart.
    """
    if not is_in_repository(image, channel):
        return False
    # A mistyped annotation must not hide a container.
    if annotation and is_in_repository(annotation, channel):
        return annotation == str(channel)
    tag = ImageName.parse(image).tag
    if tag is None or tag == channel.tag:
        return True
    # An environment's permanent tag names no channel, so it counts for every channel of the repository.
    return bool(id_in_tag(tag))
