"""Lists and hashes the source files of a local Python project."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from envbuild import files
from envbuild.git.checkouts import Checkout
from envbuild.home.store import Store
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_NEVER_SOURCE = (".git", ".hg", "__pycache__", ".venv", ".tox", ".mypy_cache", ".pytest_cache", ".ruff_cache")
# These are build output only at the top of a project.
_BUILD_FOLDERS = ("build", "dist")
_ACCEPTANCE_REPORTS = "accept-*.html"


def project_files(folder: Path, spec: Spec) -> Iterator[Path]:
    """Yield a project's files in a fixed order, without the matrix, its lock, and the output of builds and renders."""
    matrix = spec.matrix.resolve()
    matrix_and_lock = {matrix, matrix.with_suffix(".lock")}
    ignored = _ignored_by_git(folder, spec)
    for parent, folders, names in os.walk(folder):
        skipped = {*_NEVER_SOURCE, *files.output_among(parent, folders)}
        skipped.update(name for name in (*folders, *names) if Path(parent, name) in ignored)
        if Path(parent) == folder:
            skipped.update(_BUILD_FOLDERS)

        # os.walk enters only the folders that stay in this list.
        folders[:] = sorted(name for name in folders if name not in skipped and not name.endswith(".egg-info"))
        for name in sorted(names):
            if name in skipped or fnmatchcase(name, _ACCEPTANCE_REPORTS):
                continue
            path = Path(parent, name)
            if path.is_file() and path.resolve() not in matrix_and_lock:
                yield path


def _ignored_by_git(folder: Path, spec: Spec) -> set[Path]:
    """Only an editable project obeys .gitignore: all of it goes into the image, and ignored files may be secrets."""
    editable_folders = [spec.path(entry.path) for entry in spec.packages if entry.editable and entry.path]
    if folder not in editable_folders:
        return set()
    checkout = Checkout.around(folder)
    if not checkout:
        return set()
    return {folder / name for name in checkout.ignored()}


def hash_local(path: Path, spec: Spec, store: Store) -> str:
    if not path.is_dir():
        return store.hash_file(path)
    sources = project_files(path, spec)
    return digest_of({file.relative_to(path).as_posix(): store.hash_file(file) for file in sources})


def is_project(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in PROJECT_FILES)
