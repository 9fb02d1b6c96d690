"""The home as a place: configurations and compressed layers in the store, each kept once."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from envbuild import files
from envbuild.errors import Refused
from envbuild.home.database import Database
from envbuild.home.store import Store
from envbuild.model.document import Document, Format, Sha256, parse_stored
from envbuild.model.image import Image
from envbuild.places.blobs import Blob, Compression, Descriptor, decompressed

_GZIP_WINDOW = 31


class Copy(Document):
    """Says that the store was given the whole of an image. A render keeps only the layers that it wrote."""

    format: Format = 1
    content: Sha256
    # The hash of the configuration's file.
    config: Sha256
    layers: list[Sha256]

    @property
    def parts(self) -> list[str]:
        return [self.content, *dict.fromkeys(self.layers)]


class Hasher:
    """Notes the hash and size of what passes through it."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()
        self.size = 0

    def update(self, chunk: bytes | bytearray) -> None:
        self._digest.update(chunk)
        self.size += len(chunk)

    def passing(self, data: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in data:
            self.update(chunk)
            yield chunk

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()


def stored_blob(store: Store, descriptor: Descriptor, unpacked_size: int = 0) -> Blob:
    """A blob that reads the store's file with the descriptor's SHA-256."""
    return Blob(descriptor, partial(files.file_chunks, store.path(descriptor.sha256)), unpacked_size)


@dataclass(frozen=True)
class StorePlace:
    db: Database
    store: Store

    def missing(self, image: Image) -> set[str]:
        return set(self.damage(image.parts))

    def read(self, image: Image, parts: Collection[str]) -> dict[str, Blob]:
        return {part: blob for part in parts if (blob := self.blob(part))}

    def write(self, image: Image, blobs: Mapping[str, Blob]) -> None:
        for part, blob in blobs.items():
            # An engine's parts arrive by way of the store.
            if not self.has(part):
                self._take(image, part, blob)
        config = self.descriptor(image.id)
        assert config
        copy = Copy(content=image.id, config=config.sha256, layers=image.layers)
        if self.copy_of(image.id) != copy:
            self.db.query("INSERT OR REPLACE INTO copies VALUES (?, ?)", copy.content, json.dumps(copy.compact()))

    def _take(self, image: Image, part: str, blob: Blob) -> None:
        try:
            if part == image.id:
                self.add_config(image, b"".join(blob.open()))
            else:
                self.add_layer(blob.open(), blob.descriptor.compression, only=[part])
        except ValueError:
            pass
        if not self.has(part):
            message = f"The blob {blob.descriptor.digest} is not the part of the image that it is listed as."
            raise Refused("damaged-file", message, "Take the image from another copy.")

    def add_config(self, image: Image, config: bytes) -> None:
        """Keeps the configuration only if it is this image's."""
        if (described := Image.of_config(config)) and described.id == image.id:
            self.note(image.id, self.store.add([config]), "none", len(config))

    def add_layer(self, data: Iterable[bytes], compression: Compression, only: Collection[str] | None = None) -> str:
        """Returns the layer's uncompressed digest. With `only`, any other layer is dropped."""
        tar = Hasher()
        if compression == "gzip":
            gzipped = _unchanged(data, tar)
        else:
            gzipped = _gzipped(tar.passing(decompressed(data, compression)))

        def is_wanted(*_: object) -> bool:
            return only is None or tar.sha256 in only

        sha256 = self.store.add(gzipped, is_wanted)
        if is_wanted():
            self.note(tar.sha256, sha256, "gzip", tar.size)
        return tar.sha256

    def gzipped(self, layer: str, blob: Blob) -> Blob:
        """Every registry and engine reads gzip."""
        if blob.descriptor.compression == "gzip":
            return blob
        with suppress(ValueError):
            self.add_layer(blob.open(), blob.descriptor.compression, only=[layer])
        stored = self.blob(layer)
        if not stored or stored.descriptor.compression != "gzip":
            raise Refused("damaged-file", f"The layer {layer} is damaged.", "Import an export that holds it.")
        return stored

    def note(self, part: str, sha256: str, compression: Compression, unpacked_size: int) -> None:
        """Says which stored file holds a part."""
        row = (part, sha256, compression, unpacked_size)
        if self.db.query("SELECT * FROM parts WHERE part = ?", part) != [row]:
            self.db.query("INSERT OR REPLACE INTO parts VALUES (?, ?, ?, ?)", *row)

    def descriptor(self, part: str) -> Descriptor | None:
        for sha256, compression in self.db.query("SELECT sha256, compression FROM parts WHERE part = ?", part):
            if self.store.has(sha256):
                return Descriptor(sha256, self.store.size(sha256), compression)
        return None

    def blob(self, part: str) -> Blob | None:
        """It is not hashed again on its way out: every place checks what it is sent."""
        descriptor = self.descriptor(part)
        if not descriptor:
            return None
        return stored_blob(self.store, descriptor, self.unpacked_size(part))

    def unpacked_size(self, part: str) -> int:
        """0 where it is not known."""
        return sum(self.db.column("SELECT unpacked_size FROM parts WHERE part = ?", part))

    def has(self, part: str, *, reread: bool = False) -> bool:
        descriptor = self.descriptor(part)
        return descriptor is not None and self.store.is_intact(descriptor.sha256, reread=reread)

    def damage(self, parts: Iterable[str], *, reread: bool = False) -> list[str]:
        return [part for part in parts if not self.has(part, reread=reread)]

    def files_of(self, parts: Collection[str]) -> set[str]:
        return {sha256 for part, sha256 in self.db.query("SELECT part, sha256 FROM parts") if part in parts}

    def image(self, image_id: str) -> Image | None:
        config = self.blob(image_id)
        return Image.of_config(b"".join(config.open())) if config else None

    def copy_of(self, image_id: str) -> Copy | None:
        texts = self.db.column("SELECT json FROM copies WHERE content = ?", image_id)
        return parse_stored(Copy, texts[0], str(self.db.path)) if texts else None

    def copies(self) -> list[Copy]:
        return [parse_stored(Copy, text, str(self.db.path)) for text in self.db.column("SELECT json FROM copies")]

    def forget_all_but(self, parts: Collection[str]) -> None:
        with self.db.transaction():
            for part in self.db.column("SELECT part FROM parts UNION SELECT content FROM copies"):
                if part not in parts:
                    self.db.query("DELETE FROM parts WHERE part = ?", part)
                    self.db.query("DELETE FROM copies WHERE content = ?", part)


def _gzipped(data: Iterable[bytes]) -> Iterator[bytes]:
    from isal import isal_zlib

    compressor = isal_zlib.compressobj(wbits=_GZIP_WINDOW)
    yield from map(compressor.compress, data)
    yield compressor.flush()


def _unchanged(gzipped: Iterable[bytes], tar: Hasher) -> Iterator[bytes]:
    """Passes a gzip stream on as it is, and hashes what it unpacks to."""
    consumed: list[bytes] = []

    def noting() -> Iterator[bytes]:
        for chunk in gzipped:
            consumed.append(chunk)
            yield chunk

    for chunk in decompressed(noting(), "gzip"):
        tar.update(chunk)
        yield from consumed
        consumed.clear()
    yield from consumed
