"""The files of an image whose layers are in the store, read with no engine and with nothing unpacked."""

import posixpath
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from envbuild import files, tarstream, tasks
from envbuild.errors import Refused
from envbuild.foundation.file_tree import FileTree, Node
from envbuild.images.wheel_layout import WHITEOUT
from envbuild.places.blobs import decompressed
from envbuild.places.store import StorePlace

# Raise it when a listing is to hold something else.
_LISTING_VERSION = 1
# It hides all that lower layers have in its folder.
_OPAQUE = f"{WHITEOUT}{WHITEOUT}.opq"
_HEADER_FILES = (".dist-info/METADATA", ".dist-info/WHEEL")
_MOST_HEADER_BYTES = 1 << 20


class Content(NamedTuple):
    """Where a file's bytes lie in an uncompressed layer."""

    layer: str
    offset: int
    size: int


class Listing:
    """One layer's paths. Listing reads the whole layer, so the store remembers the answer."""

    def __init__(self, images: StorePlace, layer: str) -> None:
        key = ["layer listing", _LISTING_VERSION, layer]
        known = images.store.recall(key)
        if not known:
            known = _list(images, layer)
            images.store.remember(key, known)
        self.layer = layer
        # Path to kind, mode, uid, gid, a link's target, offset and size.
        self.rows: dict[str, list[Any]] = known["rows"]
        # Of Python packages' METADATA and WHEEL: the lines above the first blank one.
        self.headers: dict[str, str] = known["headers"]


def _unpacked(images: StorePlace, layer: str) -> Iterator[bytes]:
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


def _list(images: StorePlace, layer: str) -> dict[str, Any]:
    rows: dict[str, list[Any]] = {}
    headers: dict[str, str] = {}
    try:
        with tarfile.open(fileobj=tarstream.reader(_unpacked(images, layer)), mode="r|", encoding="utf-8") as tar:
            while entry := tar.next():
                # tarfile would keep every entry, and a vendor's layer may have a million.
                tar.members.clear()  # type: ignore[attr-defined]
                path, original = _absolute(entry.name), _absolute(entry.linkname)
                # A hard link is a second name for a file of this layer. conda installs that way.
                rows[path] = rows[original] if entry.islnk() and original in rows else _row(entry)
                if entry.islnk() and original in headers:
                    headers[path] = headers[original]
                elif path.endswith(_HEADER_FILES) and entry.isfile() and (stream := tar.extractfile(entry)):
                    text = stream.read(_MOST_HEADER_BYTES).decode(errors="replace")
                    headers[path] = text.replace("\r\n", "\n").partition("\n\n")[0]
    except tarfile.TarError as error:
        raise _unreadable(layer, error) from None
    rows.pop("/", None)
    return {"rows": rows, "headers": headers}


def _row(entry: tarfile.TarInfo) -> list[Any]:
    kind = "folder" if entry.isdir() else "link" if entry.issym() else "file"
    target = entry.linkname if entry.issym() else ""
    return [kind, entry.mode, entry.uid, entry.gid, target, entry.offset_data, entry.size]


@cache
def _node(kind: Any, mode: int, uid: int, gid: int, target: str) -> Node:
    """Nearly all files are alike, and share one value."""
    return Node(kind, mode, (uid, gid), target)


class StoredFiles:
    """As a container would see them."""

    def __init__(self, listings: Sequence[Listing]) -> None:
        self.listings = listings
        self.tree = FileTree({})
        for listing in listings:
            self._lay_over(listing)

    def _lay_over(self, listing: Listing) -> None:
        # A deletion is for the layers below, wherever it stands in its own.
        for path in listing.rows:
            for deleted in self._deleted_by(path):
                self.tree.remove(deleted)
        for path, row in listing.rows.items():
            if f"/{WHITEOUT}" in path:
                continue
            node = _node(*row[:5])
            if node.kind != "folder" and self.tree.is_folder(path):
                self.tree.remove(path)
            self.tree.put(path, node)

    def _deleted_by(self, path: str) -> list[str]:
        if f"/{WHITEOUT}" not in path:
            return []
        folder, name = posixpath.split(path)
        names = list(self.tree.entries(folder)) if name == _OPAQUE else [name.removeprefix(WHITEOUT)]
        return [posixpath.join(folder, one) for one in names]

    def depth(self, path: str) -> int:
        """Which layer the path is from. The lowest is 0."""
        for depth in reversed(range(len(self.listings))):
            if path in self.listings[depth].rows:
                return depth
        return 0

    def content(self, path: str) -> Content:
        listing = self.listings[self.depth(path)]
        return Content(listing.layer, *listing.rows[path][5:])

    def headers(self, path: str) -> str:
        """Empty if there is no such file."""
        return self.listings[self.depth(path)].headers.get(path, "") if self.tree.get(path) else ""


class FileReader:
    """A gzip layer can be read only from its start. So one pass takes out all that may be asked of that layer."""

    def __init__(self, images: StorePlace, folder: Path) -> None:
        self._images, self._folder = images, folder
        self._expected: dict[str, set[Content]] = {}
        self._taken: dict[Content, tuple[Path, int]] = {}

    def expect(self, contents: Iterable[Content]) -> None:
        for content in contents:
            self._expected.setdefault(content.layer, set()).add(content)

    def read(self, content: Content) -> Iterator[bytes]:
        if content not in self._taken:
            self._take_out(content.layer, {content, *self._expected.pop(content.layer, ())})
        path, offset = self._taken[content]
        with path.open("rb") as stream:
            stream.seek(offset)
            yield from _next_bytes(stream, content.size)

    def _take_out(self, layer: str, contents: set[Content]) -> None:
        path, position = self._folder / files.unique(), 0
        with tarstream.reader(_unpacked(self._images, layer)) as source, path.open("wb") as target:
            for content in sorted(contents):
                for _ in _next_bytes(source, content.offset - position):
                    pass
                offset = target.tell()
                target.writelines(_next_bytes(source, content.size))
                self._taken[content] = (path, offset)
                position = content.offset + content.size


def _next_bytes(stream: IO[bytes], count: int) -> Iterator[bytes]:
    while count and (chunk := stream.read(min(count, files.CHUNK))):
        count -= len(chunk)
        yield chunk
