"""The protocol that each OS package manager implements."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from envbuild.downloads.downloader import Downloader, local_path
from envbuild.downloads.sources import as_url, source_url
from envbuild.model.cell import Spec
from envbuild.model.lock import LockedDeb
from envbuild.model.settings import AptRepository, DnfRepository
from envbuild.model.urls import Url

# The files to send to a container: each path there, with its content or its source on this machine.
Files = dict[str, bytes | Path]
# A user's name and a password.
Login = tuple[str, str]


@dataclass(frozen=True)
class Messages:
    """Regular expressions for lines of a manager's output."""

    # The lines that the error message quotes when the manager fails.
    errors: str
    # The manager could not reach a server.
    no_network: str
    # The manager skipped a repository and went on.
    skipped: str
    # In offline mode, a local file needs a package that the base lacks.
    needs_more: str


@dataclass(frozen=True)
class Repositories:
    """Finds the addresses, keys and local files of the repositories that a matrix names."""

    spec: Spec
    downloader: Downloader

    def url(self, location: str) -> Url:
        return _without_last_slash(as_url(location, self.spec.folder))

    def url_of(self, repository: AptRepository | DnfRepository) -> Url:
        """A source that has the repository's name replaces the repository's own `url`."""
        if repository.name in self.spec.settings.sources:
            return _without_last_slash(source_url(self.spec, repository.name))
        return self.url(repository.url)

    def key_file(self, location: str) -> Path:
        """Download a signing key, and return its path in the store."""
        sha256 = self.downloader.fetch(as_url(location, self.spec.folder), None)
        return self.downloader.store.path(sha256)

    @staticmethod
    def local_files(url: Url, folder: str) -> Files:
        """If the repository is a folder on this machine, return its files, to be sent to `folder` in the container."""
        root = local_path(url)
        if not root:
            return {}
        return {f"{folder}/{file.relative_to(root)}": file for file in root.rglob("*") if file.is_file()}


def _without_last_slash(url: Url) -> Url:
    return replace(url, address=url.address.rstrip("/"))


class PackageManager(Protocol):
    """Each manager has a script, NAME.sh, that runs in a temporary container of the base.

        NAME.sh install|download REQUEST...

    `install` downloads the requested packages with their dependencies. `download` downloads locked packages again.
    The files that envbuild has already are in given/, and the script puts its downloads in packages/.
    For each file in both folders it prints one line, with tabs between the fields:

        package FILE NAME VERSION ARCHITECTURE
    """

    # The survey, the key in the matrix and the script's file all use this name.
    name: str
    # The ending of a package file, such as `.deb`.
    suffix: str
    messages: Messages

    def request(self, entry: str) -> str:
        """Translate an entry of `system`, NAME or NAME=VERSION, to the manager's syntax."""

    def exact_request(self, package: LockedDeb) -> str:
        """Return the request for exactly this locked package."""

    def fits(self, version: str, pattern: str) -> bool:
        """Tell whether a version matches the pattern that the matrix gives after `=`."""

    def python_package(self, version: str) -> str:
        """Return the entry that installs a version of Python, such as 3 or 3.11."""

    def file_name(self, name: str, version: str, architecture: str) -> str: ...

    def setup(self, repositories: Repositories, ca_file: str | None) -> Files:
        """Return the script's files for the mirror, repositories, keys and logins. `ca_file` is a container's path."""
