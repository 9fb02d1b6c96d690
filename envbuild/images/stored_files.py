"""Reads the files of an image whose layers are in the store. It needs no engine, and unpacks no layer to disk."""

import posixpath
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from envbuild import files, tarstream, tasks
from envbuild.errors import Refused
from envbuild.foundation.file_tree import FileTree, Node
from envbuild.images.streams import next_bytes
from envbuild.images.whiteouts import OPAQUE_WHITEOUT, WHITEOUT, has_whiteout
from envbuild.places.blobs import decompressed
from envbuild.places.store import StorePlace

# Raise this number when the content of a stored listing changes.
_LISTING_VERSION = 1
_HEADER_FILES = (".dist-info/METADATA", ".dist-info/WHEEL")
_MAX_HEADER_BYTES = 1 << 20


class Content(NamedTuple):
    """The position of a file's bytes in an uncompressed layer."""

    layer: str
    offset: int
    size: int


class Listing:
    """The paths of one layer. Making a listing reads the whole layer, so the store keeps the result."""

    def __init__(self, images: StorePlace, layer: str) -> None:
        key = ["layer listing", _LISTING_VERSION, layer]
        listing = images.store.recall(key)
        if not listing:
            listing = _list_layer(images, layer)
            images.store.remember(key, listing)
        self.layer = layer
        # For each path: kind, mode, uid, gid, the target of a link, offset and size.
        self.rows: dict[str, list[Any]] = listing["rows"]
        # For the METADATA and WHEEL files of Python packages: the lines above the first blank line.
        self.headers: dict[str, str] = listing["headers"]


def _uncompressed_chunks(images: StorePlace, layer: str) -> Iterator[bytes]:
    blob = images.blob(layer)
    assert blob
    try:
        for chunk in decompressed(blob.open(), blob.descriptor.compression):
            tasks.stop_if_interrupted()
            yield chunk
    except ValueError as error:
        raise _unreadable(layer, error) from None


def _unreadable(layer: str, error: Exception) -> Refused:
    return Refused("damaged-file", f"The layer {layer} cannot be read: {error}.", "Run `envbuild doctor`.")


def _absolute(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))


def _list_layer(images: StorePlace, layer: str) -> dict[str, Any]:
    rows: dict[str, list[Any]] = {}
    headers: dict[str, str] = {}
    stream = tarstream.reader(_uncompressed_chunks(images, layer))
    try:
        with tarfile.open(fileobj=stream, mode="r|", encoding="utf-8") as tar:
            while entry := tar.next():
                # tarfile would keep every entry in memory, and a vendor's layer may have a million.
                tar.members.clear()  # type: ignore[attr-defined]
                path = _absolute(entry.name)
                # A hard link is a second name for an earlier file of the same layer. conda installs files that way.
                original = _absolute(entry.linkname) if entry.islnk() else ""
                rows[path] = rows.get(original) or _row(entry)
                if original in headers:
                    headers[path] = headers[original]
                elif path.endswith(_HEADER_FILES) and entry.isfile():
                    headers[path] = _read_headers(tar, entry)
    except tarfile.TarError as error:
        raise _unreadable(layer, error) from None
    rows.pop("/", None)
    return {"rows": rows, "headers": headers}


def _row(entry: tarfile.TarInfo) -> list[Any]:
    kind = "file"
    target = ""
    if entry.isdir():
        kind = "folder"
    elif entry.issym():
        kind = "link"
        target = entry.linkname
    return [kind, entry.mode, entry.uid, entry.gid, target, entry.offset_data, entry.size]


def _read_headers(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> str:
    stream = tar.extractfile(entry)
    assert stream
    text = stream.read(_MAX_HEADER_BYTES).decode(errors="replace")
    return text.replace("\r\n", "\n").partition("\n\n")[0]


class StoredFiles:
    """The files of an image as a container would see them, with each layer applied over the layers below it."""

    def __init__(self, listings: Sequence[Listing]) -> None:
        self.listings = listings
        self.tree = FileTree({})
        # Nearly all files have the same mode and owner. Equal nodes share one object, to save memory.
        self._nodes: dict[Node, Node] = {}
        for listing in listings:
            self._apply_layer(listing)

    def _apply_layer(self, listing: Listing) -> None:
        # A whiteout deletes only from lower layers, wherever it is in its own layer. So whiteouts go first.
        for path in listing.rows:
            if has_whiteout(path):
                self._apply_whiteout(path)
        for path, row in listing.rows.items():
            if has_whiteout(path):
                continue
            node = self._node(row)
            if node.kind != "folder" and self.tree.is_folder(path):
                self.tree.remove(path)
            self.tree.put(path, node)

    def _apply_whiteout(self, path: str) -> None:
        folder, name = posixpath.split(path)
        if name != OPAQUE_WHITEOUT:
            self.tree.remove(posixpath.join(folder, name.removeprefix(WHITEOUT)))
            return
        for child in list(self.tree.entries(folder)):
            self.tree.remove(posixpath.join(folder, child))

    def _node(self, row: list[Any]) -> Node:
        kind, mode, uid, gid, target, _offset, _size = row
        node = Node(kind, mode, (uid, gid), target)
        return self._nodes.setdefault(node, node)

    def depth(self, path: str) -> int:
        """Return the index of the highest layer that has the path. The lowest layer is 0."""
        for depth in reversed(range(len(self.listings))):
            if path in self.listings[depth].rows:
                return depth
        return 0

    def content(self, path: str) -> Content:
        listing = self.listings[self.depth(path)]
        *_, offset, size = listing.rows[path]
        return Content(listing.layer, offset, size)

    def headers(self, path: str) -> str:
        """Return the headers of a METADATA or WHEEL file, or an empty string if the image has no such file."""
        if not self.tree.get(path):
            return ""
        return self.listings[self.depth(path)].headers.get(path, "")


class FileReader:
    """Reads files out of layers.

    A gzip layer can be read only from its start. So callers announce with `expect` what they may read, and the first
    read from a layer extracts all of those files in one pass, into a scratch file in `folder`.
    """

    def __init__(self, images: StorePlace, folder: Path) -> None:
        self._images = images
        self._folder = folder
        self._expected: dict[str, set[Content]] = {}
        # The scratch file that holds each extracted file, and the offset in it.
        self._extracted: dict[Content, tuple[Path, int]] = {}

    def expect(self, contents: Iterable[Content]) -> None:
        for content in contents:
            self._expected.setdefault(content.layer, set()).add(content)

    def read(self, content: Content) -> Iterator[bytes]:
        if content not in self._extracted:
            expected = self._expected.pop(content.layer, set())
            self._extract(content.layer, expected | {content})
        path, offset = self._extracted[content]
        with path.open("rb") as stream:
            stream.seek(offset)
            yield from next_bytes(stream, content.size)

    def _extract(self, layer: str, contents: set[Content]) -> None:
        path = self._folder / files.unique()
        position = 0
        with tarstream.reader(_uncompressed_chunks(self._images, layer)) as source, path.open("wb") as target:
            for content in sorted(contents):
                # The source cannot seek, so the bytes before the file are read and dropped.
                for _ in next_bytes(source, content.offset - position):
                    pass
                offset = target.tell()
                target.writelines(next_bytes(source, content.size))
                self._extracted[content] = (path, offset)
                position = content.offset + content.size
