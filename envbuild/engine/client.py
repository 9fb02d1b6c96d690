"""The `Engine` protocol, which Docker and Podman implement, and its errors."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from envbuild.errors import EnvbuildError, Refused, Unavailable, disk_full
from envbuild.model.image import Image
from envbuild.model.names import ImageName

# How Docker and Podman say that a registry does not have an image.
_IMAGE_NOT_FOUND_PHRASES = (
    "not found",
    "manifest unknown",
    "no matching manifest",
    "does not match the specified platform",
    "no image found in",
)


@dataclass(frozen=True)
class EngineImage:
    id: str
    content: Image
    size: int
    repo_digests: list[str]

    def digests_in(self, name: ImageName) -> list[str]:
        """The digests that this image has in the repository of `name`."""
        repository = name.in_full().repository
        digests = []
        for repo_digest in self.repo_digests:
            if not ImageName.is_valid(repo_digest):
                continue
            pinned = ImageName.parse(repo_digest)
            if pinned.digest and pinned.in_full().repository == repository:
                digests.append(pinned.digest)
        return digests


@dataclass(frozen=True)
class EngineDescription:
    """What `doctor` reports about an engine."""

    # The product and its version, such as "Docker 26.1.5".
    title: str
    # The folder that holds the images, on the engine's host.
    storage: Path
    how_to_add_runtime: str
    prune_command: str


class EngineRefusal(Unavailable):
    """The engine answered a request with an error."""


class Engine(Protocol):
    """An engine stores images by name. Every engine takes and returns names as Docker spells them."""

    # The engine's address, in the form that --engine takes.
    endpoint: str
    # Every image that `inspect` has returned, by the engine's id. That includes every image that this command made.
    inspected: dict[str, Image]

    def close(self) -> None:
        """Close the connections to the engine, and remove their temporary files. It is safe to call this twice."""

    def describe(self) -> EngineDescription: ...

    @property
    def name(self) -> str:
        """The name of the engine's host."""

    @property
    def platform(self) -> str: ...

    @property
    def is_local(self) -> bool: ...

    @property
    def shares_this_kernel(self) -> bool: ...

    @property
    def runtimes(self) -> list[str]:
        """The runtimes that the engine lists. `has_runtime` may find others."""

    def has_runtime(self, name: str) -> bool: ...

    @property
    def plain_runtime(self) -> str | None:
        """The runtime that adds no card, such as runc.

        A vendor's runtime is often the default one, and would add the host's driver to the files of an image.
        """

    @property
    def gives_unpushed_tags_digests(self) -> bool:
        """True if the engine gives every tag a digest, even a tag that was never pushed."""

    @property
    def hides_other_platforms(self) -> bool:
        """True if, of a multi-platform image, `inspect` shows only the engine's own platform."""

    def inspect(self, reference: str) -> EngineImage | None: ...

    def tag(self, image: str, reference: str) -> None: ...

    def untag(self, reference: str) -> bool:
        """Remove a tag. Return False if there is no such tag, or if a container still needs the image."""

    def tags(self) -> set[str]: ...

    def image_ids(self) -> list[str]: ...

    def is_published(self, name: ImageName, platform: str) -> bool:
        """True if the registry has the digest in `name`."""

    def pull(self, name: ImageName, platform: str | None = None) -> str | None:
        """Pull an image, and return the digest that the registry gave."""

    def save(self, reference: str) -> Iterator[bytes]:
        """The image as a tar stream, in the format of `docker save`."""

    def remove_orphans(self) -> None:
        """Remove the containers that killed envbuild processes of this machine left. They may still hold cards."""

    def inspect_matching(self, reference: str, content_id: str) -> EngineImage | None:
        """The image named `reference`, if its content has this id."""
        image = self.inspect(reference)
        if image and image.content.id == content_id:
            return image
        return None

    @contextmanager
    def temporary_tag(self, reference: str) -> Iterator[str]:
        try:
            yield reference
        finally:
            # If this fails, `gc` removes the tag later.
            with suppress(EnvbuildError):
                self.untag(reference)


def refusal(endpoint: str, explanation: str) -> Unavailable:
    if "no space left" in explanation.lower():
        return disk_full(f"the engine at {endpoint}")
    return EngineRefusal("engine", f"The engine said: {explanation}", "`envbuild doctor` checks the engine.")


def failed_pull(name: ImageName, error: EngineRefusal, program: str) -> EnvbuildError:
    message = f"Cannot pull {name}. {error.message}"
    if any(phrase in error.message.lower() for phrase in _IMAGE_NOT_FOUND_PHRASES):
        return Refused("no-image", message, "Check the name, or load the image from a copy.")
    hint = f"Check the network and `{program} login`, use --mirror, or load the image with `{program} load`."
    return Unavailable("no-registry", message, hint)
