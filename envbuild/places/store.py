"""The home as a place. The store holds each configuration and compressed layer once, and the database indexes them."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from envbuild import files, places
from envbuild.errors import Refused
from envbuild.home.database import Database
from envbuild.home.store import Store
from envbuild.model.document import Document, Format, Sha256, parse_stored
from envbuild.model.image import Image
from envbuild.places.blobs import Blob, Compression, Descriptor, decompressed, is_config_of


class Copy(Document):
    """The record of an image's backup: the store was given every part. A render stores only the layers it wrote."""

    format: Format = 1
    # The image's id.
    content: Sha256
    # The hash of the configuration's file.
    config: Sha256
    layers: list[Sha256]

    @property
    def parts(self) -> list[str]:
        return [self.content, *dict.fromkeys(self.layers)]


class Hasher:
    """Computes the SHA-256 and the size of a stream."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()
        self.size = 0

    def update(self, chunk: bytes | bytearray) -> None:
        self._digest.update(chunk)
        self.size += len(chunk)

    def passing(self, data: Iterable[bytes]) -> Iterator[bytes]:
        """Yields the chunks unchanged, and hashes them on the way."""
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
        return set(self.missing_or_damaged(image.parts))

    def read(self, image: Image, parts: Collection[str]) -> dict[str, Blob]:
        blobs = {}
        for part in parts:
            if blob := self.blob(part):
                blobs[part] = blob
        return blobs

    def write(self, image: Image, blobs: Mapping[str, Blob]) -> None:
        for part, blob in blobs.items():
            # Reading from an engine has put the part into the store already.
            if not self.has(part):
                self._add_part(image, part, blob)
        config = self.descriptor(image.id)
        assert config
        copy = Copy(content=image.id, config=config.sha256, layers=image.layers)
        if self.backup_of(image.id) != copy:
            self.db.query("INSERT OR REPLACE INTO copies VALUES (?, ?)", copy.content, json.dumps(copy.compact()))

    def _add_part(self, image: Image, part: str, blob: Blob) -> None:
        # A blob that cannot be decompressed gets the same error as a blob with the wrong content.
        with suppress(ValueError):
            if part == image.id:
                self.add_config(image, b"".join(blob.open()))
            else:
                self.add_layer(blob.open(), blob.descriptor.compression, only=[part])
        if not self.has(part):
            message = f"The blob {blob.descriptor.digest} is damaged, or does not belong to the image that lists it."
            raise Refused("damaged-file", message, "Get the image from another registry or export.")

    def add_config(self, image: Image, config: bytes) -> None:
        """Stores the configuration if it belongs to this image, and ignores it if not."""
        if is_config_of(config, image):
            sha256 = self.store.add([config])
            self.note(image.id, sha256, "none", len(config))

    def add_layer(self, data: Iterable[bytes], compression: Compression, only: Collection[str] | None = None) -> str:
        """Stores a layer as gzip, and returns its uncompressed digest. A layer that is not in `only` is dropped."""
        tar = Hasher()
        if compression == "gzip":
            gzipped = _hashing_gzip_content(data, tar)
        else:
            gzipped = places.compressors.to_gzip(tar.passing(decompressed(data, compression)))

        def is_wanted() -> bool:
            # The digest is known only when the store has read the whole stream.
            return only is None or tar.sha256 in only

        sha256 = self.store.add(gzipped, accept=lambda _sha256, _size: is_wanted())
        if is_wanted():
            self.note(tar.sha256, sha256, "gzip", tar.size)
        return tar.sha256

    def gzipped(self, layer: str, blob: Blob) -> Blob:
        """The layer as gzip, which every registry and engine reads. Other layers are converted in the store."""
        if blob.descriptor.compression == "gzip":
            return blob
        with suppress(ValueError):
            self.add_layer(blob.open(), blob.descriptor.compression, only=[layer])
        stored = self.blob(layer)
        if not stored or stored.descriptor.compression != "gzip":
            raise Refused("damaged-file", f"The layer {layer} is damaged.", "Import an export that contains it.")
        return stored

    def note(self, part: str, sha256: str, compression: Compression, unpacked_size: int) -> None:
        """Records which stored file holds a part."""
        row = (part, sha256, compression, unpacked_size)
        if self.db.query("SELECT * FROM parts WHERE part = ?", part) != [row]:
            self.db.query("INSERT OR REPLACE INTO parts VALUES (?, ?, ?, ?)", *row)

    def descriptor(self, part: str) -> Descriptor | None:
        """None if the part has no record, or its file is gone."""
        rows = self.db.query("SELECT sha256, compression FROM parts WHERE part = ?", part)
        if not rows:
            return None
        sha256, compression = rows[0]
        if not self.store.has(sha256):
            return None
        return Descriptor(sha256, self.store.size(sha256), compression)

    def blob(self, part: str) -> Blob | None:
        """The file is not hashed when it is read, because every place checks what it receives."""
        descriptor = self.descriptor(part)
        if not descriptor:
            return None
        return stored_blob(self.store, descriptor, self.unpacked_size(part))

    def unpacked_size(self, part: str) -> int:
        """The part's uncompressed size, or 0 if that is not known."""
        return self.db.value("SELECT unpacked_size FROM parts WHERE part = ?", part) or 0

    def has(self, part: str, *, reread: bool = False) -> bool:
        descriptor = self.descriptor(part)
        return descriptor is not None and self.store.is_intact(descriptor.sha256, reread=reread)

    def missing_or_damaged(self, parts: Iterable[str], *, reread: bool = False) -> list[str]:
        """Those of the parts that are missing or damaged. With `reread`, every file is hashed again."""
        return [part for part in parts if not self.has(part, reread=reread)]

    def files_of(self, parts: Collection[str]) -> set[str]:
        """The hashes of the stored files that hold these parts."""
        return {sha256 for part, sha256 in self.db.query("SELECT part, sha256 FROM parts") if part in parts}

    def image(self, image_id: str) -> Image | None:
        config = self.blob(image_id)
        if not config:
            return None
        return Image.of_config(b"".join(config.open()))

    def backup_of(self, image_id: str) -> Copy | None:
        """The record of the image's backup, if it has a backup."""
        text = self.db.value("SELECT json FROM copies WHERE content = ?", image_id)
        if text is None:
            return None
        return parse_stored(Copy, text, str(self.db.path))

    def copies(self) -> list[Copy]:
        return [parse_stored(Copy, text, str(self.db.path)) for text in self.db.column("SELECT json FROM copies")]

    def forget_all_but(self, parts: Collection[str]) -> None:
        """Deletes the records of all other parts and backups. The caller deletes their files."""
        with self.db.transaction():
            for part in self.db.column("SELECT part FROM parts UNION SELECT content FROM copies"):
                if part not in parts:
                    self.db.query("DELETE FROM parts WHERE part = ?", part)
                    self.db.query("DELETE FROM copies WHERE content = ?", part)


def _hashing_gzip_content(gzipped: Iterable[bytes], tar: Hasher) -> Iterator[bytes]:
    """Yields a gzip stream unchanged, and gives its decompressed content to `tar`."""
    # The chunks that the decompressor has read, and that have not been yielded yet.
    pending: list[bytes] = []

    def read_and_keep() -> Iterator[bytes]:
        for chunk in gzipped:
            pending.append(chunk)
            yield chunk

    for chunk in decompressed(read_and_keep(), "gzip"):
        tar.update(chunk)
        yield from pending
        pending.clear()
    yield from pending
