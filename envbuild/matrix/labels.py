"""A label is the lock's name for something that a matrix gives by a path, a URL or a repository.

A label has no host and no absolute path, so a lock stays valid with another mirror and on another machine.
"""

import posixpath
import re
from collections.abc import Iterable
from pathlib import PurePath
from urllib.parse import urlsplit

from envbuild.model.document import digest_of
from envbuild.model.fields import is_url
from envbuild.model.packages import Package
from envbuild.model.urls import Url


def label(location: str) -> str:
    """Return the path of a URL, the last part of an absolute path, or a whole relative path."""
    if is_url(location):
        return urlsplit(location).path.lstrip("/")
    path = PurePath(location)
    if path.is_absolute() or location.startswith("~"):
        return path.name
    return path.as_posix()


def entry_label(package: Package) -> str:
    """Return the label of an entry with `path`, `url` or `git`."""
    if package.git:
        name = _repository_label(package.git)
        if package.ref:
            name += f"@{package.ref}"
    elif package.url:
        name = _url_label(package.url)
    elif package.is_wheel:
        name = PurePath(package.path or "").name
    else:
        name = label(package.path or "")
    return f"{name}#{package.subdirectory}" if package.subdirectory else name


def project_label(package: Package) -> str:
    """Return a label that is equal for two entries of the same project, even if their git refs differ."""
    if package.path:
        return posixpath.normpath(posixpath.join(package.path, package.subdirectory or ""))
    return entry_label(package.model_copy(update={"ref": None}))


def ambiguous_labels(packages: Iterable[Package]) -> dict[str, list[str]]:
    """Return each label that several different locations share, with those locations."""
    locations_by_label: dict[str, list[str]] = {}
    for package in packages:
        if location := package.git or package.url or package.path:
            locations = locations_by_label.setdefault(entry_label(package), [])
            if location not in locations:
                locations.append(location)
    return {name: locations for name, locations in locations_by_label.items() if len(locations) > 1}


def _repository_label(repository: str) -> str:
    location = repository.removeprefix("file://")
    # Remove `https://host/` or `git@host:`.
    path = re.sub(r"^\w+://[^/]*/*|^[^/]*:/*", "", location)
    return label(path).removesuffix(".git")


def _url_label(location: str) -> str:
    """The query may select the file, so it is part of the label. It may also be a token, so only its hash is."""
    query = Url.parse(location).query
    return f"{label(location)}?{digest_of(query)[:8]}" if query else label(location)
