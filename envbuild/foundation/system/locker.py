"""Resolves OS packages with the base's own package manager, and keeps their files in the store."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild import files
from envbuild.downloads.downloader import Downloader, changed_file, local_path
from envbuild.downloads.sources import as_url
from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.foundation.system.apt import Apt
from envbuild.foundation.system.dnf import Dnf
from envbuild.foundation.system.manager import Files, PackageManager, Repositories
from envbuild.matrix.labels import label
from envbuild.model.cell import Spec
from envbuild.model.fields import is_package_file
from envbuild.model.lock import LockedDeb
from envbuild.model.proxies import quote_proxy_variables
from envbuild.progress import Progress
from envbuild.resources import ca_bundle
from envbuild.runners.runner import WORK, Access, EngineRunner, Job

MANAGERS: dict[str, PackageManager] = {"apt": Apt(), "dnf": Dnf()}

_TIMEOUT_SECONDS = 4 * 3600
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
# A manager's script prints such a line for each file, with the package's name, version and architecture.
_PACKAGE_LINE = re.compile(r"^package\t(.+)\t(.+)\t(.+)\t(.+)$", re.MULTILINE)

# Package files that are in the store already, by hash. The value is the matrix's entry, if the matrix names the file.
_StoredFiles = dict[str, str | None]


def manager_of(packages: Sequence[LockedDeb]) -> PackageManager:
    """Return the package manager that locked these packages."""
    for manager in MANAGERS.values():
        if all(package.file.endswith(manager.suffix) for package in packages):
            return manager
    message = "The lock is damaged: the OS packages of one cell must be all .deb files or all .rpm files."
    raise Refused("damaged-record", message, "Restore the lock from version control, or run `envbuild lock --upgrade`.")


def not_installed(manager: PackageManager, entries: Sequence[str], installed: Mapping[str, str]) -> list[str]:
    """Return the entries of `system` that the base lacks, or that it has in a version which does not fit."""

    def is_installed(entry: str) -> bool:
        name, _, version = entry.partition("=")
        return name in installed and manager.fits(installed[name], version or "*")

    return [entry for entry in entries if not is_installed(entry)]


@dataclass(frozen=True, kw_only=True)
class SystemLocker:
    manager: PackageManager
    runner: EngineRunner
    # The base's tag on the engine.
    base: str
    spec: Spec
    downloader: Downloader
    progress: Progress
    log: Path

    def resolve(self, entries: Sequence[str], previous: Sequence[LockedDeb]) -> list[LockedDeb]:
        """Resolve all entries in one transaction. The versions of `previous` stay, if that is possible."""
        named_entries = []
        local_files: _StoredFiles = {}
        for entry in entries:
            if is_package_file(entry):
                local_files[self._store_package_file(entry, previous)] = label(entry)
            else:
                named_entries.append(entry)
        newest = self._run("install", [self.manager.request(entry) for entry in named_entries], local_files)

        pins = self._pins_to_keep(previous, newest, named_entries)
        if not pins:
            return newest
        # Resolve again with the earlier versions. A stored file serves even if its repository has dropped it.
        stored = self._in_store(pins.values())
        requests = [self.manager.request(entry) for entry in named_entries if entry.partition("=")[0] not in pins]
        requests += [self.manager.exact_request(pin) for pin in pins.values() if pin.sha256 not in stored]
        try:
            return self._run("install", requests, local_files | stored)
        except Refused:
            # The earlier versions are gone, or they conflict with the new entries.
            return newest

    def _pins_to_keep(
        self, previous: Sequence[LockedDeb], newest: Sequence[LockedDeb], entries: Sequence[str]
    ) -> dict[str, LockedDeb]:
        """Return the earlier pins that `newest` would replace, and that the matrix still allows."""
        version_patterns = {}
        for entry in entries:
            name, _, pattern = entry.partition("=")
            version_patterns[name] = pattern
        newest_hashes = {package.name: package.sha256 for package in newest if not package.local}
        pins = {}
        for package in previous:
            is_replaced = package.name in newest_hashes and newest_hashes[package.name] != package.sha256
            is_allowed = self.manager.fits(package.version or "", version_patterns.get(package.name) or "*")
            if is_replaced and is_allowed and package.file.endswith(self.manager.suffix):
                pins[package.name] = package
        return pins

    def fetch(self, locked: Sequence[LockedDeb]) -> None:
        """Download those of a foundation's locked packages that the store lacks."""
        for package in locked:
            for entry in self.spec.settings.system:
                if package.local == label(entry):
                    self.downloader.fetch(as_url(entry, self.spec.folder), package.sha256)
        stored = self._in_store(locked)
        missing = [package for package in locked if package.sha256 not in stored and not package.local]
        if not missing:
            return
        fetched = self._run("download", [self.manager.exact_request(package) for package in missing], stored)
        fetched_hashes = {package.file: package.sha256 for package in fetched}
        for package in missing:
            actual = fetched_hashes.get(package.file, "none")
            if actual != package.sha256:
                raise changed_file(package.file, f"the {self.manager.name} repositories", package.sha256, actual)

    def _in_store(self, packages: Iterable[LockedDeb]) -> _StoredFiles:
        return {package.sha256: None for package in packages if self.downloader.store.is_intact(package.sha256)}

    def _store_package_file(self, entry: str, previous: Sequence[LockedDeb]) -> str:
        """Put a .deb or .rpm file that the matrix names into the store, and return its hash."""
        if not entry.endswith(self.manager.suffix):
            message = f"The base has {self.manager.name}, which cannot install {label(entry)}."
            raise Refused("wrong-package-kind", message, f"Give a {self.manager.suffix} file, or another `base`.")
        url = as_url(entry, self.spec.folder)
        path = local_path(url)
        # A file on this machine may have changed, so it is hashed again. Any other file keeps its locked hash.
        if path and path.exists():
            return self.downloader.fetch(url, None)
        return self.downloader.fetch(url, _locked_hash(entry, previous))

    def _run(self, action: str, requests: Sequence[str], stored: _StoredFiles) -> list[LockedDeb]:
        """Run the manager's script. The result lists the packages that it downloaded, and the stored ones."""
        manager = self.manager
        if self.downloader.offline and requests:
            hint = "Run once without --offline, or import what `envbuild export --inputs` wrote."
            raise Unavailable("offline", f"These OS packages are not in the store: {' '.join(requests)}.", hint)
        # The hash of each package file, by its name in the container.
        hashes = {sha256 + manager.suffix: sha256 for sha256 in stored}
        with self.runner.created(self._job([action, *requests], hashes)) as container:
            outcome = container.run()
            files.append_text(self.log, outcome.output)
            if outcome.exit_code != 0:
                raise self._failure(outcome.output)
            for file, data in container.files_in(f"{WORK}/packages"):
                if file.endswith(manager.suffix):
                    hashes[file] = self.downloader.store.add(data)
        for line in re.findall(manager.messages.skipped, outcome.output, re.MULTILINE)[:3]:
            self.progress.warn(f"{manager.name} skipped a repository that it could not use: {line}")
        return self._listed_packages(outcome.output, hashes, stored)

    def _listed_packages(self, output: str, hashes: Mapping[str, str], stored: _StoredFiles) -> list[LockedDeb]:
        packages = {}
        for file_in_container, name, version, architecture in _PACKAGE_LINE.findall(output):
            sha256 = hashes[file_in_container]
            file = self.manager.file_name(name, version, architecture)
            packages[file] = LockedDeb(
                name=name,
                version=version,
                file=file,
                size=self.downloader.store.size(sha256),
                sha256=sha256,
                local=stored.get(sha256),
            )
        return [packages[file] for file in sorted(packages)]

    def _job(self, arguments: Sequence[str], hashes: Mapping[str, str]) -> Job:
        """Keys, logins and certificates go only to this container, and never into an image."""
        script = Path(__file__).with_name(f"{self.manager.name}.sh")
        job_files: Files = {f"{WORK}/{script.name}": script}
        for file, sha256 in hashes.items():
            job_files[f"{WORK}/given/{file}"] = self.downloader.store.path(sha256)
        if self.downloader.offline:
            # The network is cut too. A base may have package lists, with which the manager would still download.
            access = Access(env={"OFFLINE": "1"}, network="none")
        else:
            access = Access(env=quote_proxy_variables(_proxies()) | {"OFFLINE": ""}, network="host")
            ca_file = None
            if bundle := ca_bundle():
                ca_file = f"{WORK}/ca.crt"
                job_files[ca_file] = Path(bundle)
            job_files |= self.manager.setup(Repositories(self.spec, self.downloader), ca_file)
        command = ["/bin/sh", f"{WORK}/{script.name}", *arguments]
        return Job(self.base, command, timeout=_TIMEOUT_SECONDS, access=access, files=job_files, user="0")

    def _failure(self, output: str) -> EnvbuildError:
        name = self.manager.name
        messages = self.manager.messages
        lines = re.findall(messages.errors, output, re.MULTILINE) or output.splitlines()
        quoted = "\n".join(f"  {line.strip()}" for line in lines[-8:])
        message = f"{name} cannot provide the OS packages:\n{quoted}"
        if self.downloader.offline and re.search(messages.needs_more, output):
            return Unavailable("offline", message, f"Run once without --offline. Log: {self.log}")
        if re.search(messages.no_network, output):
            return Unavailable("no-network", message, f"Check the network, or set `{name}.mirror`. Log: {self.log}")
        return Refused(name, message, f"Check the names, the versions and the repositories' keys. Log: {self.log}")


def _locked_hash(entry: str, previous: Sequence[LockedDeb]) -> str | None:
    for package in previous:
        if package.local == label(entry):
            return package.sha256
    return None


def _proxies() -> dict[str, str]:
    proxies = {}
    for name in _PROXY_VARIABLES:
        if value := os.environ.get(name) or os.environ.get(name.upper()):
            proxies[name] = value
    return proxies
