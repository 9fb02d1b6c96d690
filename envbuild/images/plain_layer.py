"""An uncompressed layer of files, links and deletions, to be put on an image whose paths are known."""

import hashlib
import posixpath
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from envbuild import tarstream
from envbuild.foundation.file_tree import FOLDER, FileTree, Node, parents
from envbuild.images.whiteouts import WHITEOUT
from envbuild.model.document import digest_of

_TAR_KINDS = {"folder": tarfile.DIRTYPE, "file": tarfile.REGTYPE, "link": tarfile.SYMTYPE}

ReadContent = Callable[[], Iterable[bytes]]


def no_content() -> Iterable[bytes]:
    return ()


def tar_header(name: str, node: Node, size: int) -> bytes:
    return tarstream.header(name, size, node.mode, kind=_TAR_KINDS[node.kind], link=node.target, owner=node.owner)


@dataclass(frozen=True)
class _Entry:
    node: Node
    size: int = 0
    read: ReadContent = no_content
    identity: str = ""


@dataclass
class PlainLayer:
    """Collects the entries of a layer. Each is also put in `tree`, so that later steps see the image as it will be."""

    tree: FileTree
    _entries: dict[str, _Entry] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self._entries)

    @property
    def key(self) -> str:
        """A cache key: two layers with the same key have the same bytes."""
        return digest_of({path: [entry.node, entry.size, entry.identity] for path, entry in self._entries.items()})

    def add(self, path: str, node: Node, size: int = 0, read: ReadContent = no_content, identity: str = "") -> None:
        """Add one path. `identity` stands for its content in `key`: it is a text that changes when the content does."""
        # The folders of a layer replace those of the base, so each parent is listed with the base's owner and mode.
        for folder in parents(path):
            self._entries.setdefault(folder, _Entry(self.tree.get(folder) or FOLDER))
        self._entries[path] = _Entry(node, size, read, identity)
        self.tree.put(path, node)

    def add_bytes(self, path: str, data: bytes, mode: int = 0o644) -> None:
        self.add(path, Node("file", mode), len(data), read=lambda: [data], identity=hashlib.sha256(data).hexdigest())

    def delete(self, path: str) -> None:
        folder, name = posixpath.split(path)
        self.add_bytes(posixpath.join(folder, WHITEOUT + name), b"")

    def tar(self) -> Iterator[bytes]:
        for path, entry in sorted(self._entries.items()):
            yield tar_header(path[1:], entry.node, entry.size)
            yield from entry.read()
            yield tarstream.padding(entry.size)
        yield tarstream.END
