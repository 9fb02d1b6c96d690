"""Writes the options that tell a draft's pip where to look for each package."""

import os
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from envbuild.matrix.cell_packages import name_of
from envbuild.model.cell import Spec
from envbuild.model.fields import is_url
from envbuild.model.file_options import FileOptions
from envbuild.model.names import package_name
from envbuild.model.packages import Package
from envbuild.model.urls import Url


def in_context(location: str) -> str:
    """Return the path that a local file has during the build, where the matrix's folder is mounted at /mnt."""
    return str(PurePosixPath("/mnt", location.lstrip("/")))


def source_of(spec: Spec, package: Package) -> str:
    """Return the name of the package's source: a source of the matrix, or a requirements file with its own options."""
    if package.require and package.source:
        return package.source
    name = name_of(package) or ""
    # The options of a requirements file never apply to the stack's own packages, such as the vendor's torch.
    if name in map(package_name, spec.stack.packages):
        return spec.source_of(name) if package.require else "default"
    for file, options in spec.file_options.items():
        if name in options.names or package in options.unnamed:
            return file
    return "default"


def pip_options(spec: Spec, source: str) -> list[str]:
    if source in spec.file_options:
        return _file_options(spec, spec.file_options[source])
    location = spec.settings.sources.get(source)
    if not location:
        return []
    if is_url(location):
        return ["--index-url", location]
    return ["--no-index", "--find-links", in_context(location)]


def _file_options(spec: Spec, file: FileOptions) -> list[str]:
    indexes = [_address(spec, url) for url in (file.index, *file.extra_indexes) if url]
    folders = [_address(spec, url) for url in file.find_links]
    default = None if file.replaces_default else spec.settings.sources.get("default")
    if default and is_url(default):
        indexes.insert(0, default)
    elif default:
        folders.append(in_context(default))

    options = []
    # If neither the matrix nor the file sets the main index, pip's own settings do.
    if default or file.replaces_default:
        options += ["--index-url", indexes.pop(0)] if indexes else ["--no-index"]
    for index in indexes:
        options += ["--extra-index-url", index]
    for folder in folders:
        options += ["--find-links", folder]
    for name, is_binary in file.binary.items():
        options += ["--only-binary" if is_binary else "--no-binary", name]
    if file.pre:
        options.append("--pre")
    return options


def _address(spec: Spec, url: Url) -> str:
    """Return the address without its login. A local folder gets its path in the build context."""
    if not url.address.startswith("file:"):
        return url.address
    path = unquote(urlsplit(url.address).path)
    return in_context(os.path.relpath(path, spec.folder.resolve()))
