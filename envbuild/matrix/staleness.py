"""What a cell asks for, as hashes. Comments, order, source locations and checks are no part of it."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from urllib.parse import urlsplit

from packaging.requirements import Requirement

from envbuild import files
from envbuild.home.store import Store
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of
from envbuild.model.fields import is_url
from envbuild.model.lock import LockedCell
from envbuild.model.names import package_name
from envbuild.model.settings import Archive, Package

_NEVER_SOURCE = (".git", ".hg", "__pycache__", ".venv", ".tox", ".mypy_cache", ".pytest_cache", ".ruff_cache")


def label(location: str) -> str:
    """How the lock names a file: never by a host, or by this machine's path."""
    if is_url(location):
        return urlsplit(location).path.lstrip("/")
    path = PurePath(location)
    return path.name if path.is_absolute() or location.startswith("~") else path.as_posix()


def foundation_request(spec: Spec) -> str:
    settings = spec.settings
    return digest_of(
        {
            "base": settings.base,
            "platform": settings.platform,
            "python": settings.python,
            "system": sorted(label(entry) if entry.endswith(".deb") else entry for entry in settings.system),
            "archives": [[label(archive.file), archive.sha256, archive.install] for archive in settings.archives],
        }
    )


def cell_request(spec: Spec) -> str:
    return digest_of(
        {
            "foundation": foundation_request(spec),
            "axes": spec.axis_pins,
            "packages": sorted({digest_of(_package(package)) for package in spec.packages}),
            "constraints": sorted({digest_of(_requirement(text)) for text in spec.constraints}),
            "own": {name: spec.source_of(package_name(name)) for name in spec.stack.packages},
            "builds": [spec.settings.prefer_builds, sorted(spec.settings.refuse_builds), sorted(spec.stack.forbid)],
        }
    )


def _package(package: Package) -> object:
    what = _requirement(package.require) if package.require else label(package.path or "")
    return [what, package.source, package.deps, sorted(package.hashes), sorted(package.build_requires)]


def _requirement(text: str) -> object:
    parsed = Requirement(text)
    specifiers = sorted(part.operator + part.version.lstrip("vV") for part in parsed.specifier)
    return [package_name(parsed.name), sorted(map(package_name, parsed.extras)), specifiers, str(parsed.marker)]


def archive_location(spec: Spec, archive: Archive) -> str:
    folder = spec.settings.sources.get(archive.source or "")
    return f"{folder.rstrip('/')}/{archive.file}" if folder else archive.file


def local_matches(spec: Spec, location: str) -> list[Path]:
    path = spec.path(location.removeprefix("file://"))
    if "*" in path.name:
        return sorted(path.parent.glob(path.name))
    return [path] if path.exists() else []


def project_files(folder: Path, matrix: Path) -> Iterator[Path]:
    """A project's files, without the matrix, and without what building it or rendering in it leaves behind."""
    ours = {matrix.resolve(), matrix.resolve().with_suffix(".lock")}
    for parent, folders, names in os.walk(folder):
        at_top = Path(parent) == folder
        skipped = {*_NEVER_SOURCE, *files.output_among(parent, folders), *(("build", "dist") if at_top else ())}
        folders[:] = sorted(name for name in folders if name not in skipped and not name.endswith(".egg-info"))
        paths = (Path(parent, name) for name in sorted(set(names) - skipped) if not fnmatchcase(name, "accept-*.html"))
        yield from (path for path in paths if path.is_file() and path.resolve() not in ours)


def hash_local(path: Path, spec: Spec, store: Store) -> str:
    if not path.is_dir():
        return store.hash_file(path)
    sources = project_files(path, spec.matrix)
    return digest_of({file.relative_to(path).as_posix(): store.hash_file(file) for file in sources})


def local_inputs(spec: Spec) -> dict[str, str]:
    locations = {label(entry): entry for entry in spec.settings.system if entry.endswith(".deb")}
    locations |= {label(package.path): package.path for package in spec.packages if package.path}
    return locations | {label(archive.file): archive_location(spec, archive) for archive in spec.settings.archives}


def local_hashes(spec: Spec, store: Store) -> dict[str, str]:
    """Of the local inputs that are present. One that is gone leaves the lock fresh: the store has its copy."""
    found = {name: local_matches(spec, location) for name, location in local_inputs(spec).items()}
    return {name: hash_local(paths[0], spec, store) for name, paths in found.items() if len(paths) == 1}


def why_stale(spec: Spec, locked: LockedCell | None, store: Store) -> str | None:
    if locked is None:
        return "it is not in the lock"
    if locked.foundation.request != foundation_request(spec):
        return "its base, platform, Python, OS packages or archives have changed"
    if locked.request != cell_request(spec):
        return "its Python packages have changed"
    for name, sha256 in local_hashes(spec, store).items():
        if locked.local.get(name, sha256) != sha256:
            return f"{name} has changed: the lock has sha256:{locked.local[name]}, and it is now sha256:{sha256}"
    return None
