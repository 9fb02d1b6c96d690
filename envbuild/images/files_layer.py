"""Makes the layer of a cell's `files`. Each file goes where a Dockerfile's COPY would put it."""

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
from envbuild.images.whiteouts import WHY_RESERVED, has_whiteout
from envbuild.model.cell import Spec


@dataclass(frozen=True)
class FilesLayer:
    layer: PlainLayer
    # For each path in the image, the file on this machine.
    sources: dict[str, Path]


def copy_target(source: str, target: str, spec: Spec) -> str:
    """Return the target of an entry of `files`. A file that is copied to `folder/` keeps its own name."""
    path = spec.path(source)
    if target.endswith("/") and not path.is_dir():
        return target + path.name
    return target


def files_layer(tree: FileTree, copies: Sequence[tuple[Path, str]], workdir: str | None) -> FilesLayer:
    """`tree` holds the paths of the image so far. Like WORKDIR, the layer also makes the working folder."""
    result = FilesLayer(PlainLayer(tree), {})
    for source, target in copies:
        path = tree.real(posixpath.normpath(target))
        if source.is_dir():
            _make_folder(result.layer, path)
            _copy_contents(result, source, path)
        elif tree.is_folder(path):
            _copy_file(result, source, posixpath.join(path, source.name))
        else:
            _copy_file(result, source, path)
    if workdir:
        _make_folder(result.layer, tree.real(posixpath.normpath(workdir)))
    return result


def _make_folder(layer: PlainLayer, path: str) -> None:
    for folder in (path, *parents(path)):
        if layer.tree.is_file_or_link(folder):
            raise _refusal(f"Nothing can be put in {path}: {folder} is not a directory.")
    if not layer.tree.get(path):
        layer.add(path, FOLDER)


def _copy_contents(result: FilesLayer, source: Path, target: str) -> None:
    for child in sorted(source.iterdir()):
        path = posixpath.join(target, child.name)
        if child.is_dir() and not child.is_symlink():
            path = result.layer.tree.real(path)
            _make_folder(result.layer, path)
            result.layer.add(path, Node("folder", stat.S_IMODE(child.stat().st_mode)))
            _copy_contents(result, child, path)
        else:
            _copy_file(result, child, path)


def _copy_file(result: FilesLayer, source: Path, path: str) -> None:
    layer = result.layer
    _make_folder(layer, posixpath.dirname(path))
    if layer.tree.is_folder(path):
        raise _refusal(f"The file {source.name} cannot be put at {path}, which is a directory.")
    if has_whiteout(path):
        raise _refusal(f"No image can hold {path}, because {WHY_RESERVED}.")
    status = source.lstat()
    if stat.S_ISLNK(status.st_mode):
        layer.add(path, link_to(os.readlink(source)))
    else:
        node = Node("file", stat.S_IMODE(status.st_mode))
        # The source is in the build context, where a path holds a hash of the content.
        layer.add(path, node, status.st_size, read=partial(files.file_chunks, source), identity=str(source))
    result.sources[path] = source


def _refusal(message: str) -> Refused:
    return Refused("build-failed", message, "Correct `files` or `workdir`.")
