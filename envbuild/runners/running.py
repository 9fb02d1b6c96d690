"""What is running, for the runners that can tell."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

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
    def running(self) -> list[RunningContainer]:
        """All but envbuild's own checks."""
