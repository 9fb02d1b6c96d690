"""What all places share."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.model.image import Image
from envbuild.places.blobs import Blob


class Place(Protocol):
    """Holds images: the store, an engine, a registry or an archive. Parts are named as in `Image.parts`."""

    def missing(self, image: Image) -> set[str]:
        """The parts that would have to be sent."""

    def read(self, image: Image, parts: Collection[str]) -> Mapping[str, Blob]:
        """Of parts that are not missing."""

    def write(self, image: Image, blobs: Mapping[str, Blob]) -> None:
        """Makes the image whole here, given the parts that were missing."""


def copy(
    image: Image, sources: Iterable[Place], target: Place, shown: AbstractContextManager[object] | None = None
) -> None:
    """Sends what the target lacks, each part from the first source that has it. `shown` is entered only to send."""
    wanted = target.missing(image)
    if not wanted:
        target.write(image, {})
        return
    with shown or nullcontext():
        target.write(image, _gather(image, wanted, sources))


def _gather(image: Image, wanted: set[str], sources: Iterable[Place]) -> dict[str, Blob]:
    blobs: dict[str, Blob] = {}
    failures: list[EnvbuildError] = []
    for source in sources:
        try:
            if held := wanted - blobs.keys() - source.missing(image):
                blobs |= source.read(image, held)
        except (Refused, Unavailable) as error:
            if error.code == "disk-full":
                raise
            failures.append(error)
        if blobs.keys() >= wanted:
            return blobs

    # A source that is out of reach may well have the rest.
    kind = Unavailable if any(isinstance(failure, Unavailable) for failure in failures) else Refused
    message = f"No place within reach has {len(wanted - blobs.keys())} of its {len(image.parts)} parts."
    hint = "Import an export of it, or name it by a tag that it was pushed to."
    raise kind("missing-image", " ".join([message, *(failure.message for failure in failures)]), hint)
