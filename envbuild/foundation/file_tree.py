"""The paths of an image, without the contents of its files. That is enough to write a layer on top of the image."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

# Linux gives up after following this many links, which ends a loop of links.
_MAX_LINKS = 40


class Node(NamedTuple):
    kind: Literal["folder", "file", "link"]
    mode: int = 0o755
    # The uid and the gid.
    owner: tuple[int, int] = (0, 0)
    # Where a link points.
    target: str = ""


FOLDER = Node("folder")
FILE = Node("file", 0o644)


def link_to(target: str) -> Node:
    return Node("link", 0o777, target=target)


def parents(path: str) -> Iterator[str]:
    """For /a/b/c, yield /a/b and then /a."""
    parent = path.rpartition("/")[0]
    while parent:
        yield parent
        parent = parent.rpartition("/")[0]


def is_inside(path: str, folder: str) -> bool:
    """Tell whether the path is the folder itself, or is anywhere below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class FileTree:
    """A tree that starts from the listing of probes/contents.py, and that can be changed.

    Many cells share the listing, so changes are kept apart from it.
    Only `real` follows symbolic links. Give every other method a path with no link among its folders.
    """

    def __init__(self, listing: Mapping[str, list[Any]]) -> None:
        self._listing = listing
        # The folders that have been read from the listing so far, with their changes.
        self._entries: dict[str, dict[str, Node]] = {}
        # The results of `real`. They are dropped whenever a link changes.
        self._real: dict[str, str] = {"/": "/"}

    def copy(self) -> "FileTree":
        tree = FileTree(self._listing)
        # Another thread may be reading a new folder into `_entries`, so the loop goes over a copy.
        tree._entries = {folder: dict(entries) for folder, entries in self._entries.copy().items()}
        return tree

    def entries(self, folder: str) -> dict[str, Node]:
        """Return what is in a folder, by name. The result is empty if there is no such folder."""
        if folder not in self._entries:
            # If two threads get here together, both must go on with the same dict.
            self._entries.setdefault(folder, self._read_folder(folder))
        return self._entries[folder]

    def _read_folder(self, folder: str) -> dict[str, Node]:
        if folder not in self._listing:
            return {}
        _mode, _uid, _gid, folders, files, links = self._listing[folder]
        # The listing has no modes or owners of files.
        entries = dict.fromkeys(_split_names(files), FILE)
        for name, target in links.items():
            entries[name] = link_to(target)
        for name in _split_names(folders):
            mode, uid, gid, *_ = self._listing[posixpath.join(folder, name)]
            entries[name] = Node("folder", mode, (uid, gid))
        return entries

    def get(self, path: str) -> Node | None:
        folder, _, name = path.rpartition("/")
        if not name:
            # This is the root.
            return FOLDER
        return self.entries(folder or "/").get(name)

    def is_folder(self, path: str) -> bool:
        node = self.get(path)
        return node is not None and node.kind == "folder"

    def is_file_or_link(self, path: str) -> bool:
        node = self.get(path)
        return node is not None and node.kind != "folder"

    def real(self, path: str) -> str:
        """Follow the links in an absolute path, as `os.path.realpath` does. The path need not exist."""
        return self._resolve(path, links_followed=0)

    def _resolve(self, path: str, links_followed: int) -> str:
        if path not in self._real:
            folder, _, name = path.rpartition("/")
            real_folder = self._resolve(folder or "/", links_followed)
            real = posixpath.normpath(posixpath.join(real_folder, name))
            node = self.get(real)
            if node and node.kind == "link" and links_followed < _MAX_LINKS:
                real = self._resolve(posixpath.join(real_folder, node.target), links_followed + 1)
            self._real[path] = real
        return self._real[path]

    def files_under(self, path: str) -> Iterator[str]:
        """Yield every file and link below a folder. For a file or a link, yield the path itself."""
        if self.is_folder(path):
            for name in self.entries(path):
                yield from self.files_under(posixpath.join(path, name))
        elif self.get(path):
            yield path

    def remove(self, path: str) -> None:
        for name in list(self.entries(path)):
            self.remove(posixpath.join(path, name))
        folder, name = posixpath.split(path)
        node = self.entries(folder).pop(name, None)
        if node and node.kind == "link":
            self._real = {"/": "/"}

    def put(self, path: str, node: Node) -> None:
        """Add or replace a path, and create its missing parent folders."""
        folder, name = posixpath.split(path)
        if not self.get(folder):
            self.put(folder, FOLDER)
        old = self.entries(folder).get(name)
        self.entries(folder)[name] = node
        if node.kind == "link" or (old and old.kind == "link"):
            self._real = {"/": "/"}


def _split_names(names: str) -> list[str]:
    """The listing joins the names in a folder with slashes, to stay small."""
    return names.split("/") if names else []
