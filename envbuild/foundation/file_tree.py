"""An image's paths, without its files' contents: what writing a layer over it needs to know."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

_MOST_LINKS = 40


class Node(NamedTuple):
    kind: Literal["folder", "file", "link"]
    mode: int = 0o755
    owner: tuple[int, int] = (0, 0)
    target: str = ""


FOLDER = Node("folder")
FILE = Node("file", 0o644)


def link_to(target: str) -> Node:
    return Node("link", 0o777, target=target)


def parents(path: str) -> Iterator[str]:
    """The nearest first, and without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class FileTree:
    """Changes are kept beside the listing, which many cells share. Paths are real ones, unless a method says not."""

    def __init__(self, listing: Mapping[str, list[Any]]) -> None:
        self._listing = listing
        self._entries: dict[str, dict[str, Node]] = {}
        self._real: dict[str, str] = {"/": "/"}

    def copy(self) -> "FileTree":
        tree = FileTree(self._listing)
        tree._entries = {folder: dict(entries) for folder, entries in self._entries.copy().items()}
        return tree

    def entries(self, folder: str) -> dict[str, Node]:
        """By name; empty where there is no such folder."""
        if folder not in self._entries:
            self._entries.setdefault(folder, self._listed(folder))
        return self._entries[folder]

    def _listed(self, folder: str) -> dict[str, Node]:
        if folder not in self._listing:
            return {}
        *_, folders, files, links = self._listing[folder]
        entries = dict.fromkeys(filter(None, files.split("/")), FILE)
        for name, target in links.items():
            entries[name] = link_to(target)
        for name in filter(None, folders.split("/")):
            mode, uid, gid, *_ = self._listing[posixpath.join(folder, name)]
            entries[name] = Node("folder", mode, (uid, gid))
        return entries

    def get(self, path: str) -> Node | None:
        folder, _, name = path.rpartition("/")
        return self.entries(folder or "/").get(name) if name else FOLDER

    def is_folder(self, path: str) -> bool:
        node = self.get(path)
        return node is not None and node.kind == "folder"

    def is_file_or_link(self, path: str) -> bool:
        node = self.get(path)
        return node is not None and node.kind != "folder"

    def real(self, path: str, _followed: int = 0) -> str:
        """Where any absolute path leads, whether or not something is there."""
        if path not in self._real:
            folder, _, name = path.rpartition("/")
            folder = self.real(folder or "/", _followed)
            real = posixpath.normpath(posixpath.join(folder, name))
            node = self.get(real)
            if node and node.kind == "link" and _followed < _MOST_LINKS:
                real = self.real(posixpath.join(folder, node.target), _followed + 1)
            self._real[path] = real
        return self._real[path]

    def files_under(self, path: str) -> Iterator[str]:
        """With links; or the path itself, if it is no folder."""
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
        """With the folders that it needs."""
        folder, name = posixpath.split(path)
        if not self.get(folder):
            self.put(folder, FOLDER)
        old = self.entries(folder).get(name)
        self.entries(folder)[name] = node
        if node.kind == "link" or (old and old.kind == "link"):
            self._real = {"/": "/"}
