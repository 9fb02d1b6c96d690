"""What all engines share."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from envbuild.errors import EnvbuildError, Refused, Unavailable, disk_full
from envbuild.model.image import Image
from envbuild.model.names import ImageName

_ABSENT = (
    *("not found", "manifest unknown", "no matching manifest"),
    *("does not match the specified platform", "no image found in"),
)


@dataclass(frozen=True)
class EngineImage:
    id: str
    content: Image
    size: int
    repo_digests: list[str]

    def digests_in(self, name: ImageName) -> list[str]:
        """Its digests in that name's repository."""
        repository = name.in_full().repository
        known = (ImageName.parse(one) for one in self.repo_digests if ImageName.is_valid(one))
        return [one.digest for one in known if one.digest and one.in_full().repository == repository]


@dataclass(frozen=True)
class EngineDescription:
    """For `doctor`."""

    # Its make and version.
    title: str
    # On the engine's host.
    storage: Path
    how_to_add_runtime: str
    prune_command: str


class EngineRefusal(Unavailable):
    """The engine answered, with an error."""


class Engine(Protocol):
    """Holds images by name. Every kind takes and gives names as Docker spells them."""

    # An address that leads to it again.
    endpoint: str
    # By the engine's id: every image that this command has looked at, and so all that it has made.
    inspected: dict[str, Image]

    def close(self) -> None:
        """Close the connections to the engine, and remove their temporary files. It is safe to call this twice."""

    def describe(self) -> EngineDescription: ...

    @property
    def name(self) -> str:
        """Its host's."""

    @property
    def platform(self) -> str: ...

    @property
    def is_local(self) -> bool: ...

    @property
    def shares_this_kernel(self) -> bool: ...

    @property
    def runtimes(self) -> list[str]:
        """Those that it lists. It may have others."""

    def has_runtime(self, name: str) -> bool: ...

    @property
    def plain_runtime(self) -> str | None:
        """A vendor's runtime is often the default, and would put the host's driver into what we look at."""

    @property
    def makes_up_digests(self) -> bool:
        """True if every tag has a digest, pushed or not."""

    @property
    def hides_other_platforms(self) -> bool:
        """True if it describes a name that has several platforms only by its own."""

    def inspect(self, reference: str) -> EngineImage | None: ...

    def tag(self, image: str, reference: str) -> None: ...

    def untag(self, reference: str) -> bool:
        """False if the tag is not there, or a container still needs it."""

    def tags(self) -> set[str]: ...

    def image_ids(self) -> list[str]: ...

    def is_published(self, name: ImageName, platform: str) -> bool:
        """Does the registry have this digest?"""

    def pull(self, name: ImageName, platform: str | None = None) -> str | None:
        """Returns the digest that the registry gave."""

    def save(self, reference: str) -> Iterator[bytes]:
        """As `docker save` does."""

    def remove_orphans(self) -> None:
        """Remove the containers of commands on this machine that were killed outright; one may still hold a card."""

    def holding(self, reference: str, content_id: str) -> EngineImage | None:
        """The image of that name, if it has that content."""
        image = self.inspect(reference)
        return image if image and image.content.id == content_id else None

    @contextmanager
    def temporary_tag(self, reference: str) -> Iterator[str]:
        try:
            yield reference
        finally:
            # `gc` removes what is left.
            with suppress(EnvbuildError):
                self.untag(reference)


def refusal(endpoint: str, explanation: str) -> Unavailable:
    if "no space left" in explanation.lower():
        return disk_full(f"the engine at {endpoint}")
    return EngineRefusal("engine", f"The engine said: {explanation}", "`envbuild doctor` checks the engine.")


def failed_pull(name: ImageName, error: EngineRefusal, program: str) -> EnvbuildError:
    message = f"Cannot pull {name}. {error.message}"
    if any(sign in error.message.lower() for sign in _ABSENT):
        return Refused("no-image", message, "Check the name, or load the image from a copy.")
    hint = f"Check the network and `{program} login`, use --mirror, or load the image with `{program} load`."
    return Unavailable("no-registry", message, hint)
