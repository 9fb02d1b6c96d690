"""Decides whether a cell's lock is stale.

A "request" is a hash of what the matrix asks for, and the lock stores it. Comments, the order of packages, the
addresses of sources and the checks are not part of it.
"""

from pathlib import Path

from envbuild.home.store import Store
from envbuild.matrix.builds import why_build_again
from envbuild.matrix.labels import label
from envbuild.matrix.package_request import packages_request
from envbuild.matrix.projects import hash_local
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of
from envbuild.model.fields import is_package_file
from envbuild.model.lock import LockedCell
from envbuild.model.settings import Archive


def foundation_request(spec: Spec) -> str:
    settings = spec.settings
    request = {
        "base": settings.base,
        "platform": settings.platform,
        "python": settings.python,
        "system": sorted(label(entry) if is_package_file(entry) else entry for entry in settings.system),
        "archives": [[label(archive.file), archive.sha256, archive.install] for archive in settings.archives],
    }
    # The key is left out when it is not used, which keeps older locks valid.
    if settings.pre_install:
        request["pre_install"] = settings.pre_install
    return digest_of(request)


def cell_request(spec: Spec) -> str:
    request = {"foundation": foundation_request(spec), **packages_request(spec)}
    # An `activate` script may put another Python or other packages on the path, but changes no pin of the foundation.
    if spec.settings.activate:
        request["activate"] = spec.settings.activate
    return digest_of(request)


def archive_location(spec: Spec, archive: Archive) -> str:
    folder = spec.settings.sources.get(archive.source or "")
    return f"{folder.rstrip('/')}/{archive.file}" if folder else archive.file


def local_matches(spec: Spec, location: str) -> list[Path]:
    """Return the local files at a location, whose last part may contain `*`."""
    path = spec.path(location.removeprefix("file://"))
    if "*" in path.name:
        return sorted(path.parent.glob(path.name))
    return [path] if path.exists() else []


def project_inputs(spec: Spec) -> dict[str, str]:
    """Return each local package's path by its label. If paths share a label, all but the last get a number."""
    paths = list(dict.fromkeys(package.path for package in spec.packages if package.path))
    inputs: dict[str, str] = {}
    for path in reversed(paths):
        name = label(path)
        if name in inputs:
            name = f"{name}:{paths.index(path) + 1}"
        inputs[name] = path
    return inputs


def local_inputs(spec: Spec) -> dict[str, str]:
    """Return the location of each input that may be a local file or folder, by its label."""
    locations = {label(entry): entry for entry in spec.settings.system if is_package_file(entry)}
    locations |= project_inputs(spec)
    return locations | {label(archive.file): archive_location(spec, archive) for archive in spec.settings.archives}


def local_hashes(spec: Spec, store: Store) -> dict[str, str]:
    """Hash the local inputs that exist. A missing input does not make the lock stale, as the store has a copy."""
    found = {name: local_matches(spec, location) for name, location in local_inputs(spec).items()}
    return {name: hash_local(paths[0], spec, store) for name, paths in found.items() if len(paths) == 1}


def why_stale(spec: Spec, locked: LockedCell | None, store: Store) -> str | None:
    if locked is None:
        return "it is not in the lock"
    if locked.foundation.request != foundation_request(spec):
        return "its base, platform, Python, OS packages, archives or `pre_install` have changed"
    if locked.request != cell_request(spec):
        return "its Python packages or `activate` have changed"
    for name, sha256 in local_hashes(spec, store).items():
        if name in locked.local and locked.local[name] != sha256:
            return f"{name} has changed: the lock has sha256:{locked.local[name]}, and it is now sha256:{sha256}"
    for wheel in locked.wheels:
        if reason := why_build_again(spec, wheel):
            return reason
    return None
