"""Collects the files that a Dockerfile copies, and writes them to the build context.

Every path has the form KIND/HASH/..., with a hash of its content. So a Dockerfile's text identifies all its inputs.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from envbuild import files
from envbuild.errors import disk_full, is_disk_full
from envbuild.home.store import Store
from envbuild.model.document import digest_of
from envbuild.model.lock import LockedFile
from envbuild.model.names import slug
from envbuild.tarstream import FIXED_TIME

_KINDS = ("archives", "debs", "files", "links", "pip", "requirements", "rpms", "scripts", "sources", "wheels")


class Generated(NamedTuple):
    """A text file or a symbolic link that envbuild makes for an image."""

    text: str = ""
    mode: int = 0o644
    link: str | None = None


class Context:
    """Each method that adds something returns its path in the context. Only `lay_out` writes files."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # Each of these is keyed by a path in the context.
        self._locked: dict[str, str] = {}
        self._copied: dict[str, Path] = {}
        self._generated: dict[str, Mapping[str, Generated]] = {}
        self._streamed: dict[str, Callable[[], Iterable[bytes]]] = {}

    def locked(self, kind: str, entries: Iterable[LockedFile]) -> str:
        """Adds a folder that holds these files from the store, and no others."""
        hashes = {entry.file: entry.sha256 for entry in entries}
        folder = f"{kind}/{digest_of(hashes)[:16]}"
        for name, sha256 in hashes.items():
            self._locked[f"{folder}/{name}"] = sha256
        return folder

    def generated(self, kind: str, entries: Mapping[str, Generated]) -> str:
        """Adds a folder that holds these entries. The keys are paths in that folder."""
        folder = f"{kind}/{digest_of(entries)[:16]}"
        self._generated[folder] = entries
        return folder

    def streamed(self, kind: str, name: str, identity: object, content: Callable[[], Iterable[bytes]]) -> str:
        """Adds a file that is too large to hold in memory. `identity` is hashed in place of the content."""
        path = f"{kind}/{digest_of(identity)[:16]}/{name}"
        self._streamed[path] = content
        return path

    def shipped(self, kind: str, file: Path) -> str:
        """Adds a folder that holds one file which comes with envbuild."""
        folder = f"{kind}/{self._store.hash_file(file)[:16]}"
        self._copied[f"{folder}/{file.name}"] = file
        return folder

    def copied(self, source: Path) -> str:
        """Adds a user's file or folder."""
        identity: object
        if source.is_dir():
            identity = {str(path.relative_to(source)): self._identity(path) for path in _walk(source)}
        else:
            identity = self._identity(source.resolve())
        path = f"files/{digest_of(identity)[:16]}/{slug(source.resolve().name)}"
        self._copied[path] = source
        return path

    def _identity(self, path: Path) -> object:
        """What COPY takes from one path: a link's target, or the mode and the content."""
        if path.is_symlink():
            return os.readlink(path)
        mode = path.stat().st_mode & 0o777
        if path.is_file():
            return [mode, self._store.hash_file(path)]
        return [mode, False]

    @property
    def paths(self) -> list[str]:
        return [*self._locked, *self._copied, *self._generated, *self._streamed]

    def lay_out(self, root: Path) -> None:
        """Writes the context into `root`. A path that exists already has the right content, and is skipped."""
        try:
            self._write_missing(root)
        except OSError as error:
            # The error itself may name the source of a copy, or no file at all.
            if is_disk_full(error):
                raise disk_full(root) from None
            raise

    def _write_missing(self, root: Path) -> None:
        for path, sha256 in self._locked.items():
            self._store.link(sha256, root / path)
        for path, source in self._copied.items():
            if not (root / path).exists():
                with _created_atomically(root / path) as temporary:
                    _copy(source, temporary)
        for path, entries in self._generated.items():
            if not (root / path).exists():
                with _created_atomically(root / path) as temporary:
                    _generate(entries, temporary)
        for path, content in self._streamed.items():
            if not (root / path).exists():
                with _created_atomically(root / path) as temporary, temporary.open("wb") as stream:
                    stream.writelines(content())
        # A Dockerfile that copies nothing still needs a context.
        root.mkdir(parents=True, exist_ok=True)


def _walk(source: Path) -> Iterator[Path]:
    """Yields every path below a folder, except envbuild's own output."""
    for parent, folders, names in os.walk(source):
        own_output = files.output_among(parent, folders)
        folders[:] = set(folders) - own_output
        for name in (*folders, *names):
            if name not in own_output:
                yield Path(parent, name)


def _copy(source: Path, target: Path) -> None:
    if not source.is_dir():
        shutil.copy(source, target)
        return
    # shutil.copytree would go on after an error, and then raise all errors as one list of texts.
    target.mkdir()
    folders = [source]
    for path in _walk(source):
        copy = target / path.relative_to(source)
        if path.is_dir() and not path.is_symlink():
            copy.mkdir()
            folders.append(path)
        else:
            shutil.copy2(path, copy, follow_symlinks=False)
    # Folders get their modes last, because a mode may forbid writing into the folder.
    for folder in reversed(folders):
        shutil.copystat(folder, target / folder.relative_to(source))


def _generate(entries: Mapping[str, Generated], folder: Path) -> None:
    for name, entry in entries.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # COPY keeps modes, and the user's umask must not reach the image.
        for parent in Path(name).parents:
            (folder / parent).chmod(0o755)
        if entry.link:
            path.symlink_to(entry.link)
        else:
            path.write_text(entry.text, encoding="utf-8")
            path.chmod(entry.mode)


@contextmanager
def _created_atomically(target: Path) -> Iterator[Path]:
    """Yields a temporary path to fill. It then gets fixed file times, and is renamed to `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.parent.with_name(f".{files.unique()}.partial")
    try:
        yield temporary
        for path in (*temporary.rglob("*"), temporary):
            os.utime(path, (FIXED_TIME, FIXED_TIME), follow_symlinks=False)
        try:
            temporary.replace(target)
        except OSError:
            # Another cell may have copied the same folder first.
            if not target.exists():
                raise
    finally:
        _remove(temporary)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def prune(root: Path, paths: Iterable[str]) -> None:
    """Removes each KIND/HASH folder that holds none of `paths`."""
    in_use = {"/".join(path.split("/")[:2]) for path in paths}
    for kind in _KINDS:
        for folder in (root / kind).glob("*"):
            if f"{kind}/{folder.name}" in in_use:
                continue
            # In a shared context, another user's folder may not be writable. That user's next render removes it.
            with suppress(PermissionError):
                _remove(folder)
