"""A tag on an engine as a place: a load of what it lacks, and a save by way of the store."""

import io
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic

from envbuild import files, tarstream
from envbuild.errors import Unavailable
from envbuild.model.image import Image
from envbuild.places.blobs import Blob, Descriptor, compression_of
from envbuild.places.engine_images import LARGEST_JSON, EngineImages, SomeEngine


@dataclass(frozen=True)
class EnginePlace(ABC, Generic[SomeEngine]):
    images: EngineImages[SomeEngine]
    tag: str

    def missing(self, image: Image) -> set[str]:
        if self._id_of(image):
            return set()
        return set(image.parts) - self._held_layers(image).keys()

    def _id_of(self, image: Image) -> str | None:
        """The engine may have the image without this tag."""
        if tagged := self.images.engine.holding(self.tag, image.id):
            return tagged.id
        return next((image_id for image_id, other in self.images.all().items() if other.id == image.id), None)

    def _closest(self, image: Image) -> tuple[str, int]:
        """The engine's smallest image with the most layers in common, and how many those are."""
        images = self.images.all()
        ranked = [(image.shared_depth(other), -len(other.layers), image_id) for image_id, other in images.items()]
        depth, _, image_id = max(ranked, default=(0, 0, ""))
        return image_id, depth

    def _held_layers(self, image: Image) -> dict[str, Descriptor]:
        """The layers that a load may leave out, and the names to list them by."""
        _, depth = self._closest(image)
        # An engine knows a layer together with all those below it, and never reads its name.
        held = set(image.layers[:depth]) - set(image.layers[depth:])
        return {layer: Descriptor(layer, 0, "none") for layer in held}

    def write(self, image: Image, blobs: Mapping[str, Blob]) -> None:
        engine = self.images.engine
        if engine.holding(self.tag, image.id):
            return
        image_id = self._id_of(image) or self._load_in_turn(image, blobs)
        if not engine.holding(image_id, image.id):
            raise Unavailable("bad-load", "The engine loaded something other than the image.", "Run `envbuild doctor`.")
        self._name(image_id)

    def _name(self, image_id: str) -> None:
        self.images.engine.tag(image_id, self.tag)

    def _load_in_turn(self, image: Image, blobs: Mapping[str, Blob]) -> str:
        """Of images whose first new layer is the same, one is loaded first, and the others then lack less."""
        while True:
            _, depth = self._closest(image)
            with self.images.locks.of(tuple(image.layers[: depth + 1])):
                if self._closest(image)[1] == depth:
                    return self._load(image, blobs)

    def _load(self, image: Image, blobs: Mapping[str, Blob]) -> str:
        held = self._held_layers(image)
        lacking = [part for part in image.parts if part not in held]
        if not blobs.keys() >= set(lacking):
            raise Unavailable("bad-load", "Images were removed from the engine meanwhile.", "Try again.")
        try:
            image_id = self._send(image, held, {part: blobs[part] for part in lacking})
        except ValueError as error:
            raise Unavailable("bad-load", f"A layer is damaged: {error}.", "Import an export that holds it.") from None
        # Before the next image's turn, so that it finds these layers.
        self.images.engine.inspect(image_id)
        return image_id

    @abstractmethod
    def _send(self, image: Image, held: Mapping[str, Descriptor], blobs: Mapping[str, Blob]) -> str:
        """Loads the image with no name, and returns the engine's id for it."""

    def read(self, image: Image, parts: Collection[str]) -> dict[str, Blob]:
        """`docker save` has been seen to succeed with no layers, so nothing counts until it is in the store."""
        spool = self.images.spool
        holder = self._id_of(image) if image.id in parts else self._smallest_with(parts)
        with self.images.locks.of(holder):
            for may_skip in (True, False):
                if holder and spool.damage(parts):
                    self._save(holder, image, may_skip=may_skip)
        if spool.damage(parts):
            message = f"The engine's export of {self.tag} is incomplete."
            raise Unavailable("incomplete-save", message, "Try again; if it stays so, pull or render the image again.")
        return spool.read(image, parts)

    def _smallest_with(self, layers: Collection[str]) -> str | None:
        images = self.images.all()
        holders = [image_id for image_id, other in images.items() if set(layers) <= set(other.layers)]
        return min(holders, key=lambda image_id: len(images[image_id].layers), default=None)

    def _save(self, holder: str, image: Image, *, may_skip: bool) -> None:
        """A saved layer's name does not always tell which it is. Its size nearly always does, and costs no disk."""
        spool = self.images.spool
        wanted = spool.damage(image.parts)
        skipped = self._sizes_in_store(image) if may_skip else set()
        with suppress(tarfile.TarError, ValueError):
            for member, stream in tarstream.read_files(self.images.engine.save(holder)):
                if member.size not in skipped:
                    self._keep(image, wanted, member.size, stream)

    def _sizes_in_store(self, image: Image) -> set[int]:
        spool, sizes = self.images.spool, set()
        for layer in image.layers:
            if spool.has(layer) and (stored := spool.descriptor(layer)):
                sizes |= {stored.size, spool.unpacked_size(layer)}
        # Small layers are often of one size.
        return {size for size in sizes if size > files.CHUNK}

    def _keep(self, image: Image, wanted: Collection[str], size: int, stream: io.BufferedReader) -> None:
        head = stream.peek(4)[:4]
        if head.startswith(b"{") and size < LARGEST_JSON:
            self.images.spool.add_config(image, stream.read())
        else:
            self.images.spool.add_layer(files.chunks(stream), compression_of(head), only=wanted)
