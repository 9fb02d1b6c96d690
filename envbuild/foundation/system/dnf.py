"""dnf and yum, for openEuler, Kylin, RHEL and their relatives."""

import re
from fnmatch import fnmatchcase

from envbuild.foundation.system.manager import Files, Login, Messages, Repositories
from envbuild.model.lock import LockedDeb
from envbuild.runners.runner import WORK

# These match the root of each distribution's own server. A mirror has the same paths below its root.
_ROOTS = (
    r"repo\.openeuler\.org",
    r"update\.cs2c\.com\.cn(:[0-9]+)?",
    r"cdn-ubi\.redhat\.com",
    r"mirror\.centos\.org/(centos|\$contentdir)",
    r"dl\.rockylinux\.org/\$contentdir",
    r"repo\.almalinux\.org/almalinux",
    r"mirrors\.openanolis\.cn/anolis",
)
OWN_ARCHIVE = f"https?://({'|'.join(_ROOTS)})"


def mirror_edit(mirror: str) -> list[str]:
    """Return commands for `sed -E` that point the .repo files which mention OWN_ARCHIVE at the mirror."""
    replacement = re.sub(r"[#&\\]", r"\\\g<0>", mirror.rstrip("/"))
    # dnf prefers a list of mirrors to `baseurl`, which some distributions ship as a comment.
    return ["/^(metalink|mirrorlist) *=/d", "s/^# *baseurl/baseurl/", f"s#{OWN_ARCHIVE}#{replacement}#"]


def repo_section(number: int, address: str, key: str | None, *, trusted: bool) -> list[str]:
    """Return one section of a .repo file. Without a `key`, its packages need a signature that the base trusts."""
    lines = [f"[envbuild-{number}]", f"name=repository {number}", f"baseurl={address}", f"gpgcheck={int(not trusted)}"]
    if key and not trusted:
        lines.append(f"gpgkey={key}")
    return lines


class Dnf:
    name = "dnf"
    suffix = ".rpm"
    messages = Messages(
        errors=r"^(?:Error|No match|No package|Public key|Package .* not signed|The GPG keys| Problem|  - ).*",
        no_network=r"Curl error \((5|6|7|28)\)|Could not resolve host|Failed (to )?connect",
        skipped=r"^Error: Failed to download metadata.*",
        needs_more=r"nothing provides|Requires: ",
    )

    def request(self, entry: str) -> str:
        return entry.replace("=", "-")

    def exact_request(self, package: LockedDeb) -> str:
        return package.file.removesuffix(self.suffix)

    def fits(self, version: str, pattern: str) -> bool:
        """As in dnf, the pattern may leave out the release. Its epoch is ignored, because an inventory has none."""
        pattern = pattern.rpartition(":")[2]
        return fnmatchcase(version, pattern) or fnmatchcase(version, f"{pattern}-*")

    def python_package(self, version: str) -> str:
        # Distributions call the package python3, python39 or python3.11, so dnf is asked for the file instead.
        return f"/usr/bin/python{version}"

    def file_name(self, name: str, version: str, architecture: str) -> str:
        return f"{name}-{version}.{architecture}.rpm"

    def setup(self, repositories: Repositories, ca_file: str | None) -> Files:
        job_files = _mirror_files(repositories) | _repository_files(repositories)
        if ca_file:
            job_files[f"{WORK}/options"] = _file_of([f"--setopt=sslcacert={ca_file}"])
        return job_files


def _mirror_files(repositories: Repositories) -> Files:
    location = repositories.spec.settings.dnf.mirror
    if not location:
        return {}
    mirror = repositories.url(location)
    # sed's `r` adds a file's lines after each line that matches.
    add_login = f"\\%^[# ]*baseurl *= *{OWN_ARCHIVE}%r {WORK}/mirror.login"
    return {
        f"{WORK}/mirror.sed": _file_of([add_login, *mirror_edit(mirror.address)]),
        f"{WORK}/mirror.login": _file_of(_login_lines(repositories.downloader.login("mirror", mirror))),
        f"{WORK}/own-archive": _file_of([OWN_ARCHIVE]),
    }


def _repository_files(repositories: Repositories) -> Files:
    """Return one .repo file for all repositories of the matrix, with the keys and local folders that it names."""
    job_files: Files = {}
    lines = []
    for number, repository in enumerate(repositories.spec.settings.dnf.repos, 1):
        folder = f"{WORK}/repositories/{number}"
        url = repositories.url_of(repository)
        login = repositories.downloader.login(repository.name or "dnf", url)
        address = url.address
        if local_files := repositories.local_files(url, f"{folder}/files"):
            job_files |= local_files
            address = f"file://{folder}/files"
        key = None
        if repository.key and not repository.trusted:
            job_files[f"{folder}/key"] = repositories.key_file(repository.key)
            key = f"file://{folder}/key"
        lines += repo_section(number, address, key, trusted=repository.trusted)
        lines += _login_lines(login)
    job_files["/etc/yum.repos.d/envbuild.repo"] = _file_of(lines)
    return job_files


def _login_lines(login: Login | None) -> list[str]:
    if not login:
        return []
    user, password = login
    return [f"username={user}", f"password={password}"]


def _file_of(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
