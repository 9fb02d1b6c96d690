"""Files kept by SHA-256: wheels, OS packages, archives and image layers."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from envbuild import files
from envbuild.model.document import digest_of
from envbuild.tasks import stop_if_interrupted


class Store:
    """The files are in `sha256/`, work in progress is in `partial/`, and cached answers are in `memos/`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.partials = root / "partial"
        self.memos = root / "memos"
        self._blobs = root / "sha256"

    def path(self, sha256: str) -> Path:
        return self._blobs / sha256

    def has(self, sha256: str) -> bool:
        return self.path(sha256).is_file()

    def size(self, sha256: str) -> int:
        return self.path(sha256).stat().st_size

    def digests(self) -> list[str]:
        return sorted(path.name for path in self._blobs.glob("*"))

    def is_in_use(self) -> bool:
        return any(self._blobs.glob("*"))

    def add(self, data: Iterable[bytes], accept: Callable[[str, int], bool] = lambda *_: True) -> str:
        """Returns the data's hash, and keeps the data if `accept(sha256, size)` agrees. A file appears only whole."""
        self._blobs.mkdir(parents=True, exist_ok=True)
        with self.scratch() as folder:
            partial = folder / "blob"
            digest = hashlib.sha256()
            with partial.open("wb") as stream:
                for chunk in data:
                    stop_if_interrupted()
                    digest.update(chunk)
                    stream.write(chunk)
                sha256 = digest.hexdigest()
                if not accept(sha256, stream.tell()):
                    return sha256
                # A stored file is kept only if it is still good, so adding the data again repairs damage.
                if self.is_intact(sha256, reread=True):
                    return sha256
                stream.flush()
                os.fsync(stream.fileno())
            partial.chmod(0o444)
            partial.replace(self.path(sha256))
        self._remember_hash(self.path(sha256), sha256)
        return sha256

    def add_file(self, path: Path) -> str:
        sha256 = self.hash_file(path)
        if self.is_intact(sha256):
            return sha256
        return self.add(files.file_chunks(path))

    def is_intact(self, sha256: str, *, reread: bool = False) -> bool:
        """Whether the file is there and has this hash. Without `reread`, an unmodified file is not hashed again."""
        if not self.has(sha256):
            return False
        return self.hash_file(self.path(sha256), reread=reread) == sha256

    def hash_file(self, path: Path, *, reread: bool = False) -> str:
        """The SHA-256 of any file. It is cached while the file is unchanged, since an SDK may have many gigabytes."""
        cached = self.recall(self._hash_key(path))
        if isinstance(cached, str) and not reread:
            return cached
        sha256 = files.sha256_of(path)
        self._remember_hash(path, sha256)
        return sha256

    def _remember_hash(self, path: Path, sha256: str) -> None:
        # Hashing a small file again costs no more than reading a memo.
        if path.stat().st_size > files.CHUNK:
            self.remember(self._hash_key(path), sha256)

    def _hash_key(self, path: Path) -> list[object]:
        """A memo key that changes when the file is modified or replaced."""
        status = path.stat()
        # Linking a stored file into a build context changes its ctime, though not its bytes.
        ctime = 0 if path.parent == self._blobs else status.st_ctime_ns
        return [str(path.absolute()), status.st_ino, status.st_size, status.st_mtime_ns, ctime]

    def link(self, sha256: str, target: Path) -> None:
        """Puts a stored file at `target`, as a hard link if possible and as a copy if not."""
        source = self.path(sha256)
        if target.exists() and (target.samefile(source) or self.hash_file(target) == sha256):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{files.unique()}.partial")
        try:
            try:
                os.link(source, partial)
            except OSError:
                shutil.copy2(source, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def recall(self, key: object) -> Any:
        """The value that `remember` cached under this key, or None. Memos only save time, and may be deleted."""
        try:
            return json.loads((self.memos / digest_of(key)).read_bytes())
        except (OSError, ValueError):
            return None

    def remember(self, key: object, value: object) -> None:
        """Caches a JSON value on disk, as a memo. A memo that cannot be written is no error."""
        with suppress(OSError):
            files.write_text(self.memos / digest_of(key), json.dumps(value))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on the store's own disk."""
        # A folder from tempfile is private, so in a shared home nobody else could delete it after a crash.
        folder = self.partials / files.unique()
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
