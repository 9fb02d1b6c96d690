"""Finds the Python packages of a stored image among its files, and reads their metadata."""

import email.parser
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message

from packaging.requirements import InvalidRequirement, Requirement

from envbuild.images.stored_files import StoredFiles
from envbuild.model.names import package_name

_INFO = re.compile(r"(.*/(?:site|dist)-packages)/([^/-]+)(?:-[^/]*)?\.(?:dist|egg)-info")


@dataclass(frozen=True)
class InstalledPackage:
    name: str
    version: str
    requires: list[Requirement] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    requires_python: str | None = None
    # The tags of its wheel, such as cp311-cp311-linux_x86_64.
    tags: list[str] = field(default_factory=list)
    # The path of its .dist-info or .egg-info, if that was found.
    info: str | None = None
    has_record: bool = False

    @property
    def site(self) -> str:
        return (self.info or "").rpartition("/")[0]

    @property
    def record(self) -> str:
        return f"{self.info}/RECORD"


def installed_packages(
    files: StoredFiles, versions: Mapping[str, str], site: str | None
) -> dict[str, InstalledPackage]:
    """Returns a package for each entry of `versions`. `site` is the folder that the image's wheels went to."""
    copies = [copy for copy in _copies(files, versions) if copy.version == versions[copy.name]]
    # Another Python or a cache of conda's may have the same package. The image's own Python has most of the inventory.
    counts = Counter(copy.site for copy in copies)
    # The most likely copy is sorted last, so it wins below.
    copies.sort(key=lambda copy: (copy.site == site, copy.has_record, counts[copy.site], copy.info))
    packages = {name: InstalledPackage(name, version) for name, version in versions.items()}
    return packages | {copy.name: copy for copy in copies}


def _copies(files: StoredFiles, versions: Mapping[str, str]) -> Iterator[InstalledPackage]:
    paths: set[str] = set()
    for listing in files.listings:
        paths.update(path for path in listing.rows if path.endswith("-info"))
        # A layer need not list its folders, so they are also taken from the paths of the metadata files.
        paths.update(path.rpartition("/")[0] for path in listing.headers)
    for info in filter(files.tree.get, paths):
        found = _INFO.fullmatch(info)
        if not found:
            continue
        metadata = _parsed(files, f"{info}/METADATA")
        name = package_name(metadata.get("Name", found[2]).strip())
        if name in versions:
            yield InstalledPackage(
                name=name,
                # An .egg-info is not read. It cannot be moved, so only its place matters.
                version=metadata.get("Version", versions[name]).strip(),
                requires=list(_requirements(metadata)),
                extras=metadata.get_all("Provides-Extra", []),
                requires_python=metadata.get("Requires-Python"),
                tags=[tag.strip() for tag in _parsed(files, f"{info}/WHEEL").get_all("Tag", [])],
                info=info,
                has_record=bool(metadata and files.tree.get(f"{info}/RECORD")),
            )


def _parsed(files: StoredFiles, path: str) -> Message:
    return email.parser.HeaderParser().parsestr(files.headers(path))


def _requirements(metadata: Message) -> Iterator[Requirement]:
    for text in metadata.get_all("Requires-Dist", []):
        # Old packages in a base may have invalid requirements, and pip installed them anyway.
        with suppress(InvalidRequirement):
            yield Requirement(text)
