"""The protocol that every place follows, and `copy`, which moves an image between places."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.model.image import Image
from envbuild.places.blobs import Blob


class Place(Protocol):
    """Something that holds images: the store, an engine, a registry or an archive.

    A part is an image's configuration or one of its layers, named as in `Image.parts`.
    """

    def missing(self, image: Image) -> set[str]:
        """The parts of the image that this place lacks."""

    def read(self, image: Image, parts: Collection[str]) -> Mapping[str, Blob]:
        """A blob for each of these parts. Call `missing` first, and ask only for parts that are here."""

    def write(self, image: Image, blobs: Mapping[str, Blob]) -> None:
        """Completes the image here. `blobs` has the parts that `missing` returned."""


def copy(
    image: Image, sources: Iterable[Place], target: Place, shown: AbstractContextManager[object] | None = None
) -> None:
    """Sends the parts that the target lacks, each from the first source that has it.

    `shown` is a progress display. It is entered only if there is something to send.
    """
    needed = target.missing(image)
    if not needed:
        # The target may still lack the tag, or its record of the image.
        target.write(image, {})
        return
    with shown or nullcontext():
        target.write(image, _gather(image, needed, sources))


def _gather(image: Image, needed: set[str], sources: Iterable[Place]) -> dict[str, Blob]:
    blobs: dict[str, Blob] = {}
    failures: list[EnvbuildError] = []
    for source in sources:
        still_needed = needed - blobs.keys()
        try:
            available = still_needed - source.missing(image)
            if available:
                blobs |= source.read(image, available)
        except (Refused, Unavailable) as error:
            # Another source would not help with a full disk.
            if error.code == "disk-full":
                raise
            failures.append(error)
        if needed.issubset(blobs):
            return blobs
    raise _missing_parts(image, needed - blobs.keys(), failures)


def _missing_parts(image: Image, parts: Collection[str], failures: Collection[EnvbuildError]) -> EnvbuildError:
    sentences = [f"envbuild cannot find {len(parts)} of its {len(image.parts)} parts (layers and configuration)."]
    sentences += [failure.message for failure in failures]
    message = " ".join(sentences)
    hint = "Import an export of the image, or name the image by a registry tag that it was pushed to."
    # A source that did not answer may have the rest, so trying again can help.
    if any(isinstance(failure, Unavailable) for failure in failures):
        return Unavailable("missing-image", message, hint)
    return Refused("missing-image", message, hint)
