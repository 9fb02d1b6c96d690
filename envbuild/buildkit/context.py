"""The build context. Every path holds a hash of its content, so a Dockerfile's text names all of its inputs."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from envbuild import files
from envbuild.home.store import Store
from envbuild.model.document import digest_of
from envbuild.model.lock import LockedFile
from envbuild.model.names import slug
from envbuild.tarstream import FIXED_TIME

SCRIPTS = Path(__file__).parent.parent / "images/scripts"
_PLACEHOLDER = SCRIPTS.with_name("placeholder.txt")
_KINDS = ("archives", "debs", "files", "scripts", "wheels")


class Context:
    """Notes what one Dockerfile needs, and lays it out on request."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._locked: dict[str, str] = {}
        self._copied: dict[str, Path] = {}

    def locked(self, kind: str, entries: Iterable[LockedFile]) -> str:
        """The folder that holds these files, and only these."""
        named = {entry.file: entry.sha256 for entry in entries}
        folder = f"{kind}/{digest_of(named)[:16]}"
        self._locked |= {f"{folder}/{name}": sha256 for name, sha256 in named.items()}
        return folder

    def scripts(self) -> str:
        wanted = [SCRIPTS / name for name in ("compile_wheels.py", "install_wheels.py", "make_environment.py")]
        folder = f"scripts/{digest_of([files.sha256_of(script) for script in wanted])[:16]}"
        self._copied |= {f"{folder}/{script.name}": script for script in wanted}
        return folder

    def placeholders(self) -> list[str]:
        """For the files of /etc that an engine mounts into every container."""
        folder = f"files/{files.sha256_of(_PLACEHOLDER)[:16]}"
        paths = [f"{folder}/{name}" for name in ("hosts", "resolv.conf")]
        self._copied |= dict.fromkeys(paths, _PLACEHOLDER)
        return paths

    def copied(self, source: Path) -> str:
        """A file or folder of the user's."""
        listing = {str(path.relative_to(source)): self._describe(path) for path in _contents(source)}
        content = listing if source.is_dir() else self._describe(source.resolve())
        path = f"files/{digest_of(content)[:16]}/{slug(source.resolve().name)}"
        self._copied[path] = source
        return path

    def _describe(self, path: Path) -> object:
        if path.is_symlink():
            return os.readlink(path)
        return [path.stat().st_mode & 0o777, path.is_file() and self._store.hash_file(path)]

    @property
    def folders(self) -> set[str]:
        return {"/".join(path.split("/")[:2]) for path in (*self._locked, *self._copied)}

    def lay_out(self, root: Path) -> None:
        for path, sha256 in self._locked.items():
            self._store.link(sha256, root / path)
        for path, source in self._copied.items():
            if not (root / path).exists():
                _copy(source, root / path)
        root.mkdir(parents=True, exist_ok=True)


def _contents(source: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(source):
        output = files.output_among(parent, folders)
        folders[:] = set(folders) - output
        yield from (Path(parent, name) for name in (*folders, *names) if name not in output)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.parent.with_name(f".{files.unique()}.partial")
    if source.is_dir():
        shutil.copytree(source, partial, symlinks=True, ignore=files.output_among)
    else:
        shutil.copy(source, partial)
    for path in (*partial.rglob("*"), partial):
        os.utime(path, (FIXED_TIME, FIXED_TIME), follow_symlinks=False)
    try:
        partial.replace(target)
    except OSError:
        # Another cell copied the same folder first.
        shutil.rmtree(partial)


def prune(root: Path, kept: set[str]) -> None:
    """Remove what no Dockerfile names any more."""
    for path in (path for kind in _KINDS for path in (root / kind).glob("*")):
        if f"{path.parent.name}/{path.name}" not in kept:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
