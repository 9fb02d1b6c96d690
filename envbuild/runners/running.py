"""What is running, for the runners that can tell."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from envbuild.model.names import ImageName, id_in_tag

# On a workload, as an annotation or a label: the channel that it follows.
CHANNEL_KEY = "envbuild/channel"


@dataclass(frozen=True)
class RunningContainer:
    # The pod's, on Kubernetes.
    name: str
    # As it was asked for. A tag may have moved since.
    image: str
    namespace: str | None = None
    node: str | None = None
    # What it really runs. An engine knows the image's id (`Image.id`), and a cluster its digest in the registry.
    content: str | None = None
    digest: str | None = None
    channel: str | None = None


@runtime_checkable
class ListsContainers(Protocol):
    @property
    def listed_address(self) -> str:
        """What `running` has covered."""

    def running(self) -> list[RunningContainer]:
        """All but envbuild's own checks."""


def is_in_repository(image: str, channel: ImageName) -> bool:
    return ImageName.is_valid(image) and ImageName.parse(image).in_full().repository == channel.in_full().repository


def follows(channel: ImageName, image: str, annotation: str | None) -> bool:
    """Channels may share a repository. Then an annotation or a tag says which one a container is meant to follow."""
    if not is_in_repository(image, channel):
        return False
    # A mistyped annotation must not hide a container.
    if annotation and is_in_repository(annotation, channel):
        return annotation == str(channel)
    tag = ImageName.parse(image).tag
    return tag in (None, channel.tag) or bool(tag and id_in_tag(tag))
