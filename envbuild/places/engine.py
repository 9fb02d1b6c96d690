"""A tag on a container engine as a place.

Writing loads only the layers that the engine lacks. Reading saves the image from the engine into the store first.
"""

import io
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, NamedTuple

from envbuild import files, tarstream
from envbuild.errors import Unavailable
from envbuild.model.image import Image
from envbuild.places.blobs import Blob, Descriptor, compression_of
from envbuild.places.engine_images import LARGEST_JSON, EngineImages, SomeEngine


class ClosestImage(NamedTuple):
    """The image on the engine that has the most layers in common with another image."""

    # The engine's id for it. It is empty if the engine has no image at all.
    engine_id: str
    # How many layers the two share, counted from the lowest.
    depth: int


@dataclass(frozen=True)
class EnginePlace(ABC, Generic[SomeEngine]):
    images: EngineImages[SomeEngine]
    tag: str

    def missing(self, image: Image) -> set[str]:
        if self._engine_id(image):
            return set()
        return set(image.parts) - self._present_layers(image).keys()

    def _engine_id(self, image: Image) -> str | None:
        """The engine's id for the image, under this tag or not. None if the engine lacks the image."""
        if tagged := self.images.engine.inspect_matching(self.tag, image.id):
            return tagged.id
        for engine_id, other in self.images.all().items():
            if other.id == image.id:
                return engine_id
        return None

    def _closest(self, image: Image) -> ClosestImage:
        images = self.images.all()
        if not images:
            return ClosestImage("", 0)

        def rank(engine_id: str) -> tuple[int, int, str]:
            # Between equally close images the smaller one wins, because it may have to be saved.
            other = images[engine_id]
            return image.shared_depth(other), -len(other.layers), engine_id

        best = max(images, key=rank)
        return ClosestImage(best, image.shared_depth(images[best]))

    def _present_layers(self, image: Image) -> dict[str, Descriptor]:
        """The layers that a load may leave out, each with the descriptor to list it by."""
        # An engine knows a layer only together with all layers below it. A layer that comes again higher up must
        # therefore be sent.
        depth = self._closest(image).depth
        present = set(image.layers[:depth]) - set(image.layers[depth:])
        # The engine never opens the file of such a layer, so any descriptor will do.
        return {layer: Descriptor(layer, 0, "none") for layer in present}

    def write(self, image: Image, blobs: Mapping[str, Blob]) -> None:
        engine = self.images.engine
        if engine.inspect_matching(self.tag, image.id):
            return
        engine_id = self._engine_id(image) or self._load_in_turn(image, blobs)
        if not engine.inspect_matching(engine_id, image.id):
            raise Unavailable("bad-load", "The engine loaded something other than the image.", "Run `envbuild doctor`.")
        self._add_tag(engine_id)

    def _add_tag(self, engine_id: str) -> None:
        self.images.engine.tag(engine_id, self.tag)

    def _load_in_turn(self, image: Image, blobs: Mapping[str, Blob]) -> str:
        """Threads whose images begin with the same new layer load one at a time, so that layer is sent only once."""
        while True:
            depth = self._closest(image).depth
            up_to_first_new_layer = tuple(image.layers[: depth + 1])
            with self.images.locks.of(up_to_first_new_layer):
                # If another thread loaded that layer meanwhile, start again with the next new layer.
                if self._closest(image).depth == depth:
                    return self._load(image, blobs)

    def _load(self, image: Image, blobs: Mapping[str, Blob]) -> str:
        present = self._present_layers(image)
        needed = [part for part in image.parts if part not in present]
        if any(part not in blobs for part in needed):
            raise Unavailable("bad-load", "Images were removed from the engine during this command.", "Try again.")
        try:
            engine_id = self._send(image, present, {part: blobs[part] for part in needed})
        except ValueError as error:
            hint = "Import an export that contains the image."
            raise Unavailable("bad-load", f"A layer is damaged: {error}.", hint) from None
        # Inspecting adds the image to `images.all()`, so that the next thread finds these layers.
        self.images.engine.inspect(engine_id)
        return engine_id

    @abstractmethod
    def _send(self, image: Image, present: Mapping[str, Descriptor], blobs: Mapping[str, Blob]) -> str:
        """Loads the image without a tag, and returns the engine's id for it."""

    def read(self, image: Image, parts: Collection[str]) -> dict[str, Blob]:
        """`docker save` can report success and give no layers, so a part counts only once it is in the store."""
        home = self.images.home
        # Only the image itself has the configuration. Layers can come from any image that has them.
        engine_id = self._engine_id(image) if image.id in parts else self._smallest_image_with(parts)
        with self.images.locks.of(engine_id):
            if engine_id and home.missing_or_damaged(parts):
                self._save(engine_id, image, skip_known_sizes=True)
            # A needed layer may have been skipped, because it has the same size as a stored one.
            if engine_id and home.missing_or_damaged(parts):
                self._save(engine_id, image, skip_known_sizes=False)
        if home.missing_or_damaged(parts):
            message = f"The engine's export of {self.tag} is incomplete."
            hint = "Try again. If it fails again, pull or render the image again."
            raise Unavailable("incomplete-save", message, hint)
        return home.read(image, parts)

    def _smallest_image_with(self, layers: Collection[str]) -> str | None:
        images = self.images.all()
        candidates = [engine_id for engine_id, other in images.items() if set(layers).issubset(other.layers)]
        return min(candidates, key=lambda engine_id: len(images[engine_id].layers), default=None)

    def _save(self, engine_id: str, image: Image, *, skip_known_sizes: bool) -> None:
        """Saves one of the engine's images, and stores those parts of `image` that the store lacks."""
        needed = self.images.home.missing_or_damaged(image.parts)
        # A file's name in the archive does not always tell which layer it is. Its size nearly always does, and a file
        # that is skipped takes no disk space.
        skipped_sizes = self._stored_layer_sizes(image) if skip_known_sizes else set()
        # After a broken archive, `read` reports the parts that are still missing.
        with suppress(tarfile.TarError, ValueError):
            for member, stream in tarstream.read_files(self.images.engine.save(engine_id)):
                if member.size not in skipped_sizes:
                    self._store_file(image, needed, member.size, stream)

    def _stored_layer_sizes(self, image: Image) -> set[int]:
        """The compressed and the uncompressed size of each large layer that the store has."""
        home = self.images.home
        sizes = set()
        for layer in image.layers:
            descriptor = home.descriptor(layer)
            if descriptor and home.has(layer):
                sizes.add(descriptor.size)
                sizes.add(home.unpacked_size(layer))
        # Different small layers often have the same size.
        return {size for size in sizes if size > files.CHUNK}

    def _store_file(self, image: Image, needed: Collection[str], size: int, stream: io.BufferedReader) -> None:
        head = stream.peek(4)[:4]
        is_json = head.startswith(b"{") and size < LARGEST_JSON
        if is_json:
            self.images.home.add_config(image, stream.read())
        else:
            self.images.home.add_layer(files.chunks(stream), compression_of(head), only=needed)
