"""Resolves OS packages with the base's own package manager, and keeps the files."""

import os
import re
from collections.abc import Mapping, Sequence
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

_TIMEOUT = 4 * 3600
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_LISTED = re.compile(r"^package\t(.+)\t(.+)\t(.+)\t(.+)$", re.MULTILINE)


def manager_of(packages: Sequence[LockedDeb]) -> PackageManager:
    """The one that has locked these."""
    for manager in MANAGERS.values():
        if all(package.file.endswith(manager.suffix) for package in packages):
            return manager
    message = "The lock's OS packages are not all .deb files, nor all RPMs."
    raise Refused("damaged-record", message, "Restore the lock from version control, or run `envbuild lock --upgrade`.")


def lacking(manager: PackageManager, wanted: Sequence[str], installed: Mapping[str, str]) -> list[str]:
    """A package that the base has is used if it fits."""

    def is_installed(entry: str) -> bool:
        name, _, version = entry.partition("=")
        return name in installed and manager.fits(installed[name], version or "*")

    return [entry for entry in wanted if not is_installed(entry)]


@dataclass(frozen=True)
class SystemLocker:
    manager: PackageManager
    runner: EngineRunner
    base: str
    spec: Spec
    downloader: Downloader
    progress: Progress
    log: Path

    def resolve(self, wanted: Sequence[str], previous: Sequence[LockedDeb]) -> list[LockedDeb]:
        """All in one transaction. Of `previous`, the versions stay where they can."""
        manager, store = self.manager, self.downloader.store
        names = [entry for entry in wanted if not is_package_file(entry)]
        given: dict[str, str | None] = {
            self._keep_local(entry, previous): label(entry) for entry in wanted if entry not in names
        }
        fresh = self._run("install", list(map(manager.request, names)), given)

        kept = self._moved(previous, fresh, names)
        if not kept:
            return fresh
        stored = dict.fromkeys(package.sha256 for package in kept.values() if store.is_intact(package.sha256))
        requests = [manager.request(entry) for entry in names if entry.partition("=")[0] not in kept]
        requests += [manager.exact_request(package) for package in kept.values() if package.sha256 not in stored]
        try:
            return self._run("install", requests, given | stored)
        except Refused:
            return fresh

    def _moved(
        self, previous: Sequence[LockedDeb], fresh: Sequence[LockedDeb], names: Sequence[str]
    ) -> dict[str, LockedDeb]:
        """The earlier pins that the repositories would now replace, and that the matrix still allows."""
        asked = dict(entry.partition("=")[::2] for entry in names)
        chosen = {package.name: package.sha256 for package in fresh if not package.local}
        moved = {}
        for package in previous:
            is_replaced = chosen.get(package.name, package.sha256) != package.sha256
            is_allowed = self.manager.fits(package.version or "", asked.get(package.name) or "*")
            if is_replaced and is_allowed and package.file.endswith(self.manager.suffix):
                moved[package.name] = package
        return moved

    def fetch(self, locked: Sequence[LockedDeb]) -> None:
        """Brings into the store those of a foundation's packages that it lacks."""
        store = self.downloader.store
        for package in locked:
            for entry in self.spec.settings.system:
                if package.local == label(entry):
                    self.downloader.fetch(as_url(entry, self.spec.folder), package.sha256)
        stored = dict.fromkeys(package.sha256 for package in locked if store.is_intact(package.sha256))
        remote = [package for package in locked if package.sha256 not in stored and not package.local]
        if not remote:
            return
        fetched = self._run("download", list(map(self.manager.exact_request, remote)), stored)
        found = {package.file: package.sha256 for package in fetched}
        for package in remote:
            if found.get(package.file) != package.sha256:
                origin = f"the {self.manager.name} repositories"
                raise changed_file(package.file, origin, package.sha256, found.get(package.file, "none"))

    def _keep_local(self, entry: str, previous: Sequence[LockedDeb]) -> str:
        if not entry.endswith(self.manager.suffix):
            message = f"The base has {self.manager.name}, which cannot install {label(entry)}."
            raise Refused("wrong-package-kind", message, f"Give a {self.manager.suffix} file, or another `base`.")
        url = as_url(entry, self.spec.folder)
        path = local_path(url)
        known = next((package.sha256 for package in previous if package.local == label(entry)), None)
        return self.downloader.fetch(url, None if path and path.exists() else known)

    def _run(self, action: str, requests: Sequence[str], given: Mapping[str, str | None]) -> list[LockedDeb]:
        """`given` maps the hashes of stored files to the matrix's names for them."""
        manager, store = self.manager, self.downloader.store
        if self.downloader.offline and requests:
            hint = "Run once without --offline, or import what `envbuild export --inputs` wrote."
            raise Unavailable("offline", f"These OS packages are not in the store: {' '.join(requests)}.", hint)
        hashes = {sha256 + manager.suffix: sha256 for sha256 in given}
        with self.runner.created(self._job([action, *requests], hashes)) as container:
            outcome = container.run()
            files.append_text(self.log, outcome.output)
            if outcome.exit_code != 0:
                raise self._failure(outcome.output)
            for file, data in container.files_in(f"{WORK}/packages"):
                if file.endswith(manager.suffix):
                    hashes[file] = store.add(data)
        for line in re.findall(manager.messages.skipped, outcome.output, re.MULTILINE)[:3]:
            self.progress.warn(f"{manager.name} did without a repository: {line}")

        packages = {}
        for listed, name, version, architecture in _LISTED.findall(outcome.output):
            sha256, file = hashes[listed], manager.file_name(name, version, architecture)
            size, written = store.size(sha256), given.get(sha256)
            packages[file] = LockedDeb(name=name, version=version, file=file, size=size, sha256=sha256, local=written)
        return [package for _, package in sorted(packages.items())]

    def _job(self, arguments: Sequence[str], given: Mapping[str, str]) -> Job:
        """Keys, logins and certificates reach only this container."""
        script = Path(__file__).with_name(f"{self.manager.name}.sh")
        sent: Files = {f"{WORK}/{script.name}": script}
        sent |= {f"{WORK}/given/{file}": self.downloader.store.path(sha256) for file, sha256 in given.items()}
        if self.downloader.offline:
            # With the lists that a base may have, the manager would fetch what a local package needs.
            access = Access(env={"OFFLINE": "1"}, network="none")
        else:
            access = Access(env=quote_proxy_variables(_proxies()) | {"OFFLINE": ""}, network="host")
            ca_file = None
            if bundle := ca_bundle():
                ca_file = f"{WORK}/ca.crt"
                sent[ca_file] = Path(bundle)
            sent |= self.manager.setup(Repositories(self.spec, self.downloader), ca_file)
        return Job(self.base, ["/bin/sh", f"{WORK}/{script.name}", *arguments], _TIMEOUT, access, sent, user="0")

    def _failure(self, output: str) -> EnvbuildError:
        name, messages = self.manager.name, self.manager.messages
        said = re.findall(messages.errors, output, re.MULTILINE) or output.splitlines()
        message = f"{name} cannot provide the OS packages:\n" + "\n".join(f"  {line.strip()}" for line in said[-8:])
        if self.downloader.offline and re.search(messages.needs_more, output):
            return Unavailable("offline", message, f"Run once without --offline. Log: {self.log}")
        if re.search(messages.no_network, output):
            return Unavailable("no-network", message, f"Check the network, or set `{name}.mirror`. Log: {self.log}")
        return Refused(name, message, f"Check the names, the versions and the repositories' keys. Log: {self.log}")


def _proxies() -> dict[str, str]:
    return {name: value for name in _PROXIES if (value := os.environ.get(name) or os.environ.get(name.upper()))}
