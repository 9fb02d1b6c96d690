"""apt, for Debian and Ubuntu."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from envbuild.foundation.system.manager import Files, Login, Messages, Repositories
from envbuild.model.lock import LockedDeb
from envbuild.model.settings import AptRepository
from envbuild.model.urls import Url
from envbuild.runners.runner import WORK

# This matches the addresses of the distributions' own servers, which a mirror replaces.
_OWN_ARCHIVE = r"https?://[^/ ]*(ubuntu\.com|debian\.org)/(ubuntu-ports|ubuntu|debian)"


def mirror_edit(mirror: str) -> str:
    """Return a program for `sed -E` that points the base's lists of sources at the mirror."""
    replacement = re.sub(r"[#&\\]", r"\\\g<0>", mirror.rstrip("/"))
    return f"s#{_OWN_ARCHIVE}#{replacement}#"


class Apt:
    name = "apt"
    suffix = ".deb"
    messages = Messages(
        errors=r"^(?:[EW]: | \S+ : |\s+(?:Pre)?Depends: ).*",
        no_network=r"Could not (resolve|connect)|Temporary failure resolving|Unable to connect|Connection failed",
        skipped=r"^[EW]: .*(?:Failed to fetch|not signed|GPG error).*",
        needs_more=r"Failed to fetch|Depends: .* not installable",
    )

    def request(self, entry: str) -> str:
        return entry

    def exact_request(self, package: LockedDeb) -> str:
        return f"{package.name}={package.version}"

    def fits(self, version: str, pattern: str) -> bool:
        return fnmatchcase(version, pattern)

    def python_package(self, version: str) -> str:
        return f"python{version}"

    def file_name(self, name: str, version: str, architecture: str) -> str:
        return f"{name}_{version.replace(':', '-')}_{architecture}.deb"

    def setup(self, repositories: Repositories, ca_file: str | None) -> Files:
        settings = repositories.spec.settings.apt
        downloader = repositories.downloader
        job_files: Files = {f"{WORK}/without-source.awk": Path(__file__).with_name("without-source.awk")}
        logins: dict[str, Login | None] = {}
        if settings.mirror:
            mirror = repositories.url(settings.mirror)
            logins[mirror.address] = downloader.login("mirror", mirror)
            job_files[f"{WORK}/mirror.sed"] = mirror_edit(mirror.address).encode()
        for index, repository in enumerate(settings.repos):
            url = repositories.url_of(repository)
            login = downloader.login(repository.name or "apt", url)
            # Several suites may share an address.
            logins[url.address] = logins.get(url.address) or login
            job_files |= _repository_files(repositories, repository, url, f"{WORK}/repositories/{index}")
        job_files["/etc/apt/auth.conf.d/envbuild.conf"] = _auth_conf(logins).encode()
        if ca_file:
            job_files["/etc/apt/apt.conf.d/99envbuild"] = f'Acquire::https::CaInfo "{ca_file}";\n'.encode()
        return job_files


def _repository_files(repositories: Repositories, repository: AptRepository, url: Url, folder: str) -> Files:
    """Return the files from which apt.sh sets up one repository."""
    job_files: Files = {f"{folder}/options": b"[trusted=yes]" if repository.trusted else b""}
    if repository.key and not repository.trusted:
        # A key under pool/ is a package in the repository itself.
        key = f"{url}/{repository.key}" if repository.key.startswith("pool/") else repository.key
        job_files[f"{folder}/key"] = repositories.key_file(key)
    address = url.address
    if local_files := repositories.local_files(url, f"{folder}/files"):
        job_files |= local_files
        address = f"copy:{folder}/files"
    source_line = " ".join([address, repository.suite, *repository.components])
    job_files[f"{folder}/source"] = f"{source_line}\n".encode()
    return job_files


def _auth_conf(logins: dict[str, Login | None]) -> str:
    """apt uses the first entry that is a prefix of the address. So the longest go first, and whole hosts go last."""
    entries = {f"{address}/": logins[address] for address in sorted(logins, key=len, reverse=True)}
    for address, login in logins.items():
        # A repository may redirect to another path, and the mirror has the security archive beside its own.
        if login:
            parts = urlsplit(address)
            entries.setdefault(f"{parts.scheme}://{parts.netloc}", login)
    lines = []
    for address, login in entries.items():
        if login:
            user, password = login
            lines.append(f"machine {address} login {user} password {password}\n")
        else:
            # This keeps the login of another repository on the same host from being sent to this one.
            lines.append(f"machine {address}\n")
    return "".join(lines)
