"""The layer of a cell's `files`, placed as COPY would place them."""

import os
import posixpath
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from envbuild import files
from envbuild.errors import Refused
from envbuild.foundation.file_tree import FOLDER, FileTree, Node, link_to, parents
from envbuild.images.plain_layer import PlainLayer
from envbuild.images.wheel_layout import WHITEOUT


@dataclass(frozen=True)
class FilesLayer:
    layer: PlainLayer
    # Path in the image to the file on this machine.
    sources: dict[str, Path]


def files_layer(tree: FileTree, copies: Sequence[tuple[Path, str]], workdir: str | None) -> FilesLayer:
    """`tree` is that of the image so far. Like WORKDIR, it also makes the working folder."""
    written = FilesLayer(PlainLayer(tree), {})
    for source, target in copies:
        path = tree.real(posixpath.normpath(target))
        if source.is_dir():
            _make_folder(written.layer, path)
            _copy_contents(written, source, path)
        elif tree.is_folder(path):
            _copy_file(written, source, posixpath.join(path, source.name))
        else:
            _copy_file(written, source, path)
    if workdir:
        _make_folder(written.layer, tree.real(posixpath.normpath(workdir)))
    return written


def _make_folder(layer: PlainLayer, path: str) -> None:
    for folder in (path, *parents(path)):
        if layer.tree.get(folder) and not layer.tree.is_folder(folder):
            raise _refusal(f"Nothing can be put in {path}: {folder} is not a directory.")
    if not layer.tree.get(path):
        layer.add(path, FOLDER)


def _copy_contents(written: FilesLayer, source: Path, target: str) -> None:
    for child in sorted(source.iterdir()):
        path = posixpath.join(target, child.name)
        if child.is_dir() and not child.is_symlink():
            path = written.layer.tree.real(path)
            _make_folder(written.layer, path)
            written.layer.add(path, Node("folder", stat.S_IMODE(child.stat().st_mode)))
            _copy_contents(written, child, path)
        else:
            _copy_file(written, child, path)


def _copy_file(written: FilesLayer, source: Path, path: str) -> None:
    layer = written.layer
    _make_folder(layer, posixpath.dirname(path))
    if layer.tree.is_folder(path):
        raise _refusal(f"The file {source.name} cannot be put at {path}, which is a directory.")
    if f"/{WHITEOUT}" in path:
        raise _refusal(f"No image can hold {path}, since a name that begins with {WHITEOUT} deletes a file.")
    status = source.lstat()
    if stat.S_ISLNK(status.st_mode):
        layer.add(path, link_to(os.readlink(source)))
    else:
        node = Node("file", stat.S_IMODE(status.st_mode))
        # A path in the build context holds a hash of its content.
        layer.add(path, node, status.st_size, partial(files.file_chunks, source), str(source))
    written.sources[path] = source


def _refusal(message: str) -> Refused:
    return Refused("build-failed", message, "Correct `files` or `workdir`.")
