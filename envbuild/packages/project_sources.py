"""Puts a project's source into the store as one archive, whether it comes from a URL, a repository or a folder."""

import os
import stat
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from envbuild import files, tarstream
from envbuild.downloads.downloader import Downloader, changed_file, file_name
from envbuild.errors import Refused, Unavailable
from envbuild.git.checkouts import Checkout
from envbuild.git.clone import check_out, is_local
from envbuild.git.history import write_history
from envbuild.git.tags import state_at
from envbuild.home.store import Store
from envbuild.matrix.labels import entry_label, label
from envbuild.matrix.projects import hash_local, project_files
from envbuild.model.cell import Spec
from envbuild.model.lock import BuiltFrom, GitState
from envbuild.model.packages import Package
from envbuild.model.urls import Url
from envbuild.progress import Progress
from envbuild.tasks import Once

# The top folder of the archives that envbuild writes.
_TOP = "source"
# In that top folder, the folder that holds what git/history.py wrote.
HISTORY = ".envbuild-history"


@dataclass(frozen=True)
class ProjectSource:
    # Only the fields that identify the source are set: `file`, `sha256`, `size` and `git`.
    origin: BuiltFrom
    # The archive's hash in the store. No lock records the archive of a local folder, so `gc` removes that one.
    archive: str
    # Where the project is unpacked, below the build's folder. None stands for the name of the archive's top folder.
    build_subfolder: str | None = None

    @classmethod
    def stored(cls, file: str, sha256: str, store: Store) -> "ProjectSource":
        """Describes a source archive that is already in the store."""
        return cls(BuiltFrom(file=file, sha256=sha256, size=store.size(sha256)), archive=sha256)


class ProjectSources:
    """All cells of a command share one instance, so that a branch gives all of them the same commit."""

    def __init__(self, downloader: Downloader, progress: Progress) -> None:
        self._downloader = downloader
        self._store = downloader.store
        self._progress = progress
        self._once = Once()

    def of(self, spec: Spec, entry: Package, pinned: BuiltFrom | None) -> ProjectSource:
        """Gets the source of an entry with `git`, `url` or `path`: as it was `pinned`, or else as it is now."""
        pinned_hash = pinned.sha256 if pinned else None
        if entry.git:
            repository = _absolute_repository(spec, entry.git)
            key = (repository, entry.ref, pinned_hash)
            return self._once.do(key, lambda: self._from_repository(repository, entry, pinned))
        if entry.url:
            sha256 = self.download(entry, pinned_hash)
            name = file_name(Url.parse(entry.url)) or entry_label(entry)
            return ProjectSource.stored(name, sha256, self._store)
        return self._from_path(spec, entry.path or "", pinned)

    def download(self, entry: Package, sha256: str | None) -> str:
        """Puts the file at the entry's `url` into the store, and returns its hash."""
        url = Url.parse(entry.url or "")
        self._downloader.login(entry.source or "packages", Url(url.address))
        return self._once.do((entry.url, sha256), lambda: self._downloader.fetch(url, sha256))

    def _from_repository(self, repository: str, entry: Package, pinned: BuiltFrom | None) -> ProjectSource:
        state = pinned.git if pinned else None
        if pinned and self._store.is_intact(pinned.sha256):
            sha256 = pinned.sha256
        else:
            sha256, state = self._clone_to_archive(repository, entry.ref, state)
        if pinned and pinned.sha256 != sha256:
            raise changed_file(f"The source of {pinned.file}", repository, pinned.sha256, sha256)
        # The name leaves out the subdirectory, because one clone serves the entries for all subdirectories.
        name = entry_label(entry.model_copy(update={"subdirectory": None}))
        origin = BuiltFrom(file=name, sha256=sha256, size=self._store.size(sha256), git=state)
        return ProjectSource(origin, archive=sha256, build_subfolder="")

    def _clone_to_archive(self, repository: str, ref: str | None, pinned: GitState | None) -> tuple[str, GitState]:
        """Returns the archive's hash, and the commit and tags that the archive holds."""
        if pinned:
            ref = pinned.commit
        with self._progress.task(f"cloning {repository}"), self._store.scratch() as scratch:
            clone = scratch / "clone"
            clone.mkdir()
            git, commit = check_out(repository, ref, clone, offline=self._downloader.offline)
            state = pinned or state_at(git, commit)
            write_history(git, state, scratch / HISTORY)
            sha256 = self._store.add(_tar_archive(_work_tree_members(clone), scratch / HISTORY))
        return sha256, state

    def _from_path(self, spec: Spec, location: str, pinned: BuiltFrom | None) -> ProjectSource:
        path = spec.path(location)
        # A pin has a size only if the store keeps its source, which it does for an archive and not for a folder.
        if pinned and pinned.size is not None and self._store.is_intact(pinned.sha256):
            return ProjectSource.stored(label(location), pinned.sha256, self._store)
        if not path.exists():
            hint = "Restore it, or import what `envbuild export --inputs` wrote."
            raise Refused("missing-file", f"{location} is gone, and a wheel must be built from it.", hint)
        if path.is_dir():
            return self._from_folder(spec, location, pinned)
        return ProjectSource.stored(label(location), self._store.add_file(path), self._store)

    def _from_folder(self, spec: Spec, location: str, pinned: BuiltFrom | None) -> ProjectSource:
        folder = spec.path(location)
        sha256 = hash_local(folder, spec, self._store)
        # A wheel that was locked without history must be built again without it.
        uses_history = pinned is None or pinned.git is not None
        checkout = self._find_checkout(folder, location) if uses_history else None
        state = _state_to_build(checkout, pinned, location)
        with self._store.scratch() as scratch:
            if checkout and state:
                write_history(checkout.git, state, scratch / HISTORY, checkout.prefix)
            archive = self._store.add(_tar_archive(_project_members(folder, spec), scratch / HISTORY))
        origin = BuiltFrom(file=label(location), sha256=sha256, git=state)
        return ProjectSource(origin, archive=archive, build_subfolder=checkout.prefix if checkout else "")

    def _find_checkout(self, folder: Path, location: str) -> Checkout | None:
        try:
            return Checkout.around(folder)
        except Unavailable as error:
            self._progress.warn(f"{location} is built without its git history, which cannot be read: {error}")
            return None


def _absolute_repository(spec: Spec, repository: str) -> str:
    if is_local(repository) and "://" not in repository:
        return str(spec.path(repository).absolute())
    return repository


def _state_to_build(checkout: Checkout | None, pinned: BuiltFrom | None, location: str) -> GitState | None:
    """The commit and tags that the build of a local folder sees. None means that it sees no history."""
    if pinned is None or pinned.git is None:
        return state_at(checkout.git, checkout.head) if checkout else None
    if checkout and checkout.git.commit_of(pinned.git.commit):
        return pinned.git
    # The pinned commit is missing. That matters only if the build looked at tags.
    if pinned.read_tags:
        message = f"{location} takes its version from commit {pinned.git.commit}, which its repository lacks."
        hint = "Fetch the whole history (`git fetch --unshallow`), or lock again with --upgrade-package."
        raise Refused("no-ref", message, hint)
    return None


def _tar_archive(members: Iterable[bytes], history: Path) -> Iterator[bytes]:
    yield from members
    for path in sorted(history.glob("*")):
        yield from _file_member(Path(HISTORY, path.name), path)
    yield tarstream.END


def _project_members(folder: Path, spec: Spec) -> Iterator[bytes]:
    for path in project_files(folder, spec):
        yield from _file_member(path.relative_to(folder), path)


def _work_tree_members(clone: Path, subfolder: Path = Path()) -> Iterator[bytes]:
    # Sorting by bytes gives the same order in every locale.
    for name in sorted(os.listdir(clone / subfolder), key=os.fsencode):
        if name == ".git":
            continue
        relative = subfolder / name
        path = clone / relative
        if path.is_symlink():
            yield tarstream.header(f"{_TOP}/{relative}", mode=0o777, kind=tarfile.SYMTYPE, link=os.readlink(path))
        elif path.is_dir():
            yield from _work_tree_members(clone, relative)
        else:
            yield from _file_member(relative, path)


def _file_member(name: Path, path: Path) -> Iterator[bytes]:
    """Like git, this keeps nothing of a file's mode except whether it is executable."""
    status = path.stat()
    mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
    return tarstream.member(f"{_TOP}/{name.as_posix()}", status.st_size, files.file_chunks(path), mode)
