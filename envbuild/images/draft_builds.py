"""Writes a draft's steps for the packages that pip cannot build from one line of a requirements file."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from envbuild.buildkit.templating import in_order_of_use, shell_value
from envbuild.images.draft_sources import in_context
from envbuild.matrix.cell_packages import name_of
from envbuild.model.fields import is_url
from envbuild.model.packages import Package
from envbuild.model.urls import Url

_PIP_INSTALL = ("pip", "install", "--no-cache-dir")
# Each build adds its package's name to this file, so that the last step can install what that package needs.
BUILT_NAMES_FILE = "/tmp/built.txt"

_SOURCE_FOLDER = "/tmp/source"
_ARCHIVE_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_PRINT_NAME = 'import json, sys; print(json.load(sys.stdin)["install"][0]["metadata"]["name"] + sys.argv[1])'
# Python does the download, because a base may have no curl.
_DOWNLOAD = "import sys, urllib.request; urllib.request.urlretrieve(*sys.argv[1:])"
_SUCCEED_UNLESS_MARKER = (
    "import sys; from pip._vendor.packaging.markers import Marker; sys.exit(Marker(sys.argv[1]).evaluate())"
)


@dataclass(frozen=True)
class DraftBuild:
    """The RUN step that builds and installs one package, without its dependencies."""

    package: Package
    # The options that tell pip where to find the package itself, and where to find its build tools.
    index: list[str]
    tools_index: list[str]

    @property
    def title(self) -> str:
        package = self.package
        return package.require or package.name or package.git or package.url or package.path or ""

    @property
    def records_its_name(self) -> bool:
        """Without a requirement in the matrix, only the build can tell the last step what the package is called."""
        return self.package.deps and not self.package.require

    @property
    def skip_command(self) -> str | None:
        """A command that succeeds if the package's marker is false. pip accepts no marker on an editable install."""
        if not self.package.marker:
            return None
        return shlex.join(["python", "-c", _SUCCEED_UNLESS_MARKER, self.package.marker])

    def commands(self) -> Iterator[str]:
        package = self.package
        if package.build_requires:
            yield shlex.join([*_PIP_INSTALL, *self.tools_index, "setuptools", "wheel", *package.build_requires])
        folder = package.editable or _SOURCE_FOLDER
        get_source = list(_commands_to_get_source(package, folder))
        yield from get_source
        for name, value in in_order_of_use(package.build_env):
            yield f"export {name}={shell_value(value)}"

        location = folder if get_source else _location(package)
        if package.subdirectory:
            location = str(PurePosixPath(location, package.subdirectory))
        yield shlex.join([*_PIP_INSTALL, "--no-deps", *self.index, *self._build_options(), package.require or location])
        if self.records_its_name:
            print_name = shlex.join(["python", "-c", _PRINT_NAME, _extras(package)])
            yield f"{print_name} < /tmp/report.json >> {BUILT_NAMES_FILE}"
        yield f"rm -rf {_SOURCE_FOLDER} /tmp/archive /tmp/unpacked /tmp/report.json"

    def _build_options(self) -> Iterator[str]:
        package = self.package
        if package.build_requires:
            yield "--no-build-isolation"
        for key, setting in package.config_settings.items():
            values = [setting] if isinstance(setting, str) else setting
            for value in values:
                yield f"--config-settings={key}={value}"
        if self.records_its_name:
            yield "--report=/tmp/report.json"
        if package.editable:
            yield "--editable"


def needs_own_step(package: Package) -> bool:
    if package.is_wheel:
        return False
    has_own_source = package.git or package.editable or package.subdirectory
    has_own_settings = package.build_env or package.config_settings or package.build_requires or package.network
    return bool(has_own_source or has_own_settings)


def as_requirement(package: Package) -> str:
    """Write an entry that needs no step of its own as a requirement for pip."""
    if package.require:
        return package.require
    if not package.url:
        text = _location(package) + _extras(package)
    elif package.name or package.extras:
        # pip accepts extras on a URL only in the form `NAME[EXTRAS] @ URL`.
        name = name_of(package) or _file_name(package).rpartition("-")[0]
        text = f"{name}{_extras(package)} @ {_location(package)}"
    else:
        text = _location(package)
    return f"{text} ; {package.marker}" if package.marker else text


def _file_name(package: Package) -> str:
    if package.url:
        return PurePosixPath(Url.parse(package.url).address).name
    return PurePosixPath(package.path or "").name


def _extras(package: Package) -> str:
    return f"[{','.join(package.extras)}]" if package.extras else ""


def _location(package: Package) -> str:
    if not package.url:
        return in_context(package.path or "")
    # A URL can carry only one hash.
    if len(package.hashes) == 1:
        return f"{package.url}#sha256={package.hashes[0]}"
    return package.url


def _commands_to_get_source(package: Package, folder: str) -> Iterator[str]:
    """Yield the commands that put the source in `folder`. There are none if pip can build the package where it is."""
    if package.git:
        yield from _clone(package.git, package.ref, folder)
    elif package.url or _file_name(package).endswith(_ARCHIVE_ENDINGS):
        if package.editable or package.subdirectory:
            yield from _unpack(package, folder)
    elif package.editable:
        yield shlex.join(["mkdir", "-p", folder])
        yield shlex.join(["cp", "-a", f"{_location(package)}/.", folder])


def _clone(repository: str, ref: str | None, folder: str) -> Iterator[str]:
    # git reads host:path as an address for ssh.
    is_remote = is_url(repository) or ":" in repository.partition("/")[0]
    yield shlex.join(["git", "clone", repository if is_remote else in_context(repository), folder])
    git = shlex.join(["git", "-C", folder])
    if ref:
        # Both ways are needed: a clone lacks the commits of pull requests, and `fetch` accepts no short commit id.
        ref = shlex.quote(ref)
        yield f"({git} checkout {ref} -- || ({git} fetch origin {ref} && {git} checkout FETCH_HEAD))"
    yield f"{git} submodule update --init --recursive"


def _unpack(package: Package, folder: str) -> Iterator[str]:
    archive = in_context(package.path) if package.path else "/tmp/archive"
    if package.url:
        yield shlex.join(["python", "-c", _DOWNLOAD, package.url, archive])
    module = "zipfile" if _file_name(package).endswith(".zip") else "tarfile"
    yield shlex.join(["python", "-m", module, "-e", archive, "/tmp/unpacked"])
    yield shlex.join(["mkdir", "-p", folder])
    yield f"cp -a /tmp/unpacked/*/. {shlex.quote(folder)}"
