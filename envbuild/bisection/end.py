"""One end of the search, GOOD or BAD: its layers, its Python, and the files of each of its packages."""

import csv
import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from envbuild.bisection.packages import InstalledPackage, installed_packages
from envbuild.foundation.descriptions import minor_version_of
from envbuild.foundation.file_tree import is_inside, parents
from envbuild.images.assembly import FILES_STEP, FOUNDATION_STEP, STEP_PREFIX
from envbuild.images.stored_files import FileReader, Listing, StoredFiles
from envbuild.model.lock import Editable
from envbuild.model.manifest import Manifest
from envbuild.model.names import ENVIRONMENT, package_name
from envbuild.packages.target import Target

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64", "loong64": "loongarch64"}
# If no OS package gives the version of glibc, every wheel is assumed to run.
_ANY_GLIBC = "2.99"


def layer_history(config: bytes, layers: int) -> list[str]:
    """Returns the step that made each layer, or empty strings if the OCI configuration does not say."""
    entries = json.loads(config).get("history") or []
    steps = [entry.get("created_by", "") for entry in entries if not entry.get("empty_layer")]
    return steps if len(steps) == layers else [""] * layers


class End:
    def __init__(
        self, manifest: Manifest, history: Sequence[str], listings: Sequence[Listing], reader: FileReader
    ) -> None:
        self.manifest = manifest
        self.history = history
        self.reader = reader
        self.files = StoredFiles(listings)
        self.tree = self.files.tree
        self.python = minor_version_of(manifest.inventory.python or "")
        link = f"{ENVIRONMENT}/lib/python{self.python}/site-packages"
        own_site = self.tree.real(link) if self.tree.get(link) else None
        installed = installed_packages(self.files, manifest.inventory.packages, own_site)
        self.packages = {name: self._with_locked_tags(package) for name, package in installed.items()}
        # A package from the other end is put into this folder.
        self.site = own_site or self._most_used_site()
        self._paths: dict[str, set[str]] = {}

    def _most_used_site(self) -> str:
        sites = Counter(package.site for package in self.packages.values() if package.has_record)
        return max(sites, key=lambda site: sites[site], default="")

    # Layers.

    @cached_property
    def foundation(self) -> list[str]:
        """The foundation's layers. They are not known for an image from `capture` or `--builder`."""
        depth = sum(step.startswith(STEP_PREFIX + FOUNDATION_STEP) for step in self.history)
        return self.manifest.layers[:depth]

    @property
    def files_layer(self) -> Listing | None:
        """The layer that holds the matrix's `files`."""
        for step, listing in zip(self.history, self.files.listings, strict=True):
            if step == STEP_PREFIX + FILES_STEP:
                return listing
        return None

    @property
    def post_install(self) -> list[tuple[str, str]]:
        """Each step of `post_install`, with its layer."""
        if not self.foundation:
            return []
        steps = zip(self.history, self.manifest.layers, strict=True)
        return [(step, layer) for step, layer in steps if not step.startswith(STEP_PREFIX)]

    def has_in_foundation(self, path: str) -> bool:
        return any(path in listing.rows for listing in self.files.listings[: len(self.foundation)])

    def is_from_foundation(self, package: InstalledPackage) -> bool:
        return not package.info or self.files.depth(package.info) < len(self.foundation)

    # Python.

    @cached_property
    def target(self) -> Target:
        inventory = self.manifest.inventory
        abi = "cp" + self.python.replace(".", "")
        architecture = self.manifest.platform.partition("/")[2]
        machine = _MACHINES.get(architecture, architecture)
        return Target(inventory.python or "3", abi, machine, _glibc_version(inventory.system), {})

    def is_laid_out_like(self, other: "End") -> bool:
        """Says whether a package has the same paths and the same bytecode in both ends."""
        return (self.python, self.site) == (other.python, other.site)

    def _wheel_of(self, package: InstalledPackage) -> str | None:
        """Returns the file name of the wheel that the package was installed from."""
        wheels = [file for file in self.manifest.annotations.inputs if _is_wheel_of(file, package)]
        return wheels[0] if len(wheels) == 1 else None

    def _with_locked_tags(self, package: InstalledPackage) -> InstalledPackage:
        """Takes the tags from the wheel's file name, as pip does. A renamed wheel has other tags inside."""
        wheel = self._wheel_of(package)
        if not wheel:
            return package
        tag = "-".join(wheel.removesuffix(".whl").split("-")[-3:])
        return replace(package, tags=[tag])

    def build_hashes(self, name: str) -> list[str | None]:
        """Returns the hashes that tell two builds of one version apart. An unknown hash is None."""
        inputs = self.manifest.annotations.inputs
        installed_files = self.manifest.inventory.package_files.get(name)
        editable_source = inputs.get(Editable.file_name(name))
        wheel = inputs.get(self._wheel_of(self.packages[name]) or "")
        return [installed_files, editable_source, wheel]

    # A package's paths.

    def paths_of(self, name: str) -> set[str]:
        """Returns a package's files and links, with its bytecode, its editable source and its links in /envbuild."""
        if name not in self._paths:
            self._paths[name] = self._find_paths(name)
        return self._paths[name]

    def _find_paths(self, name: str) -> set[str]:
        paths: set[str] = set()
        package = self.packages.get(name)
        if package and package.has_record:
            for path in self._recorded_paths(package):
                paths.add(path)
                paths.update(self._bytecode(path))
        if folder := self.manifest.pins.editable.get(name):
            paths.update(self.tree.files_under(self.tree.real(folder)))
        return paths | self._links_to(paths)

    def _recorded_paths(self, package: InstalledPackage) -> Iterator[str]:
        text = b"".join(self.reader.read(self.files.content(package.record))).decode(errors="surrogateescape")
        for row in filter(None, csv.reader(text.splitlines())):
            folder, name = posixpath.split(posixpath.normpath(posixpath.join(package.site, row[0])))
            path = posixpath.join(self.tree.real(folder), name)
            if self.tree.is_file_or_link(path):
                yield path
        yield from self.tree.files_under(package.info or "")

    def _bytecode(self, source: str) -> list[str]:
        """Not every installer lists bytecode in RECORD. If it stayed, Python could use it for the other version."""
        folder, name = posixpath.split(source)
        if not name.endswith(".py"):
            return []
        cache = f"{folder}/__pycache__"
        prefix = name.removesuffix(".py") + ".cpython-"
        return [f"{cache}/{entry}" for entry in self.tree.entries(cache) if entry.startswith(prefix)]

    @cached_property
    def _environment_links(self) -> dict[str, str]:
        """The links in /envbuild, with their targets. Links to site-packages itself belong to no package."""
        links = {}
        for path in self.tree.files_under(self.tree.real(ENVIRONMENT)):
            node = self.tree.get(path)
            if node and node.target and not is_inside(self.site, self.tree.real(path)):
                links[path] = self.tree.real(path)
        return links

    def _links_to(self, paths: set[str]) -> set[str]:
        """Returns the links in /envbuild to those of the paths that are outside site-packages, or to their folders."""
        targets = set()
        for path in paths:
            if not is_inside(path, self.site):
                targets.add(path)
                targets.update(parents(path))
        return {link for link, target in self._environment_links.items() if target in targets}


def _glibc_version(os_packages: Mapping[str, str]) -> str:
    found = re.search(r"2\.\d+", os_packages.get("libc6") or os_packages.get("glibc") or "")
    return found[0] if found else _ANY_GLIBC


def _is_wheel_of(file: str, package: InstalledPackage) -> bool:
    """A lock also has the tools that built its wheels, which may be other versions of the same packages."""
    if not file.endswith(".whl"):
        return False
    name, version, *_ = file.split("-")
    return (package_name(name), version.partition("+")[0]) == (package.name, package.version.partition("+")[0])
