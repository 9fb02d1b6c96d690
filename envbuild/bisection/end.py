"""GOOD or BAD: what its image holds, and which of its layers are what."""

import csv
import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from envbuild.bisection.packages import InstalledPackage, installed_packages
from envbuild.foundation.file_tree import is_inside, parents
from envbuild.images.assembly import FILES_STEP, FOUNDATION_STEP, STEP_PREFIX
from envbuild.images.stored_files import FileReader, Listing, StoredFiles
from envbuild.model.lock import Editable
from envbuild.model.manifest import Manifest
from envbuild.model.names import ENVIRONMENT, package_name
from envbuild.packages.target import Target

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64", "loong64": "loongarch64"}
# Where no OS package tells the version, no wheel is taken to need a newer one.
_ANY_GLIBC = "2.99"


def layer_history(config: bytes, layers: int) -> list[str]:
    """What made each layer, from an OCI configuration. Blank where that is not told."""
    entries = json.loads(config).get("history") or []
    steps = [entry.get("created_by", "") for entry in entries if not entry.get("empty_layer")]
    return steps if len(steps) == layers else [""] * layers


class End:
    def __init__(
        self, manifest: Manifest, history: Sequence[str], listings: Sequence[Listing], reader: FileReader
    ) -> None:
        self.manifest, self.history, self.reader = manifest, history, reader
        self.files = StoredFiles(listings)
        self.tree = self.files.tree
        self.python = ".".join((manifest.inventory.python or "").split(".")[:2])
        link = f"{ENVIRONMENT}/lib/python{self.python}/site-packages"
        own_site = self.tree.real(link) if self.tree.get(link) else None
        installed = installed_packages(self.files, manifest.inventory.packages, own_site)
        self.packages = {name: self._with_locked_tags(package) for name, package in installed.items()}
        sites = Counter(package.site for package in self.packages.values() if package.has_record)
        # Where a package from the other end goes.
        self.site = own_site or max(sites, key=lambda site: sites[site], default="")
        self._paths: dict[str, set[str]] = {}

    # Its layers.

    @cached_property
    def foundation(self) -> list[str]:
        """Empty unless envbuild wrote the layers above it, which it does not for `capture` or `--builder`."""
        depth = sum(step.startswith(STEP_PREFIX + FOUNDATION_STEP) for step in self.history)
        return self.manifest.layers[:depth]

    @property
    def files_layer(self) -> Listing | None:
        steps = zip(self.history, self.files.listings, strict=True)
        return next((listing for step, listing in steps if step == STEP_PREFIX + FILES_STEP), None)

    @property
    def post_install(self) -> list[tuple[str, str]]:
        """Each step, and its layer."""
        steps = zip(self.history, self.manifest.layers, strict=True)
        return [(step, layer) for step, layer in steps if self.foundation and not step.startswith(STEP_PREFIX)]

    def has_in_foundation(self, path: str) -> bool:
        return any(path in listing.rows for listing in self.files.listings[: len(self.foundation)])

    def is_from_foundation(self, package: InstalledPackage) -> bool:
        return not package.info or self.files.depth(package.info) < len(self.foundation)

    # Its Python.

    @cached_property
    def target(self) -> Target:
        inventory, machine = self.manifest.inventory, self.manifest.platform.partition("/")[2]
        glibc = re.search(r"2\.\d+", inventory.system.get("libc6") or inventory.system.get("glibc") or "")
        abi = "cp" + self.python.replace(".", "")
        return Target(
            inventory.python or "3", abi, _MACHINES.get(machine, machine), glibc[0] if glibc else _ANY_GLIBC, {}
        )

    def is_laid_out_like(self, other: "End") -> bool:
        """Whether a package of one has the same paths and bytecode in the other."""
        return (self.python, self.site) == (other.python, other.site)

    def _wheel_of(self, package: InstalledPackage) -> str | None:
        """The locked file's name."""
        wheels = [file for file in self.manifest.annotations.inputs if _is_wheel_of(file, package)]
        return wheels[0] if len(wheels) == 1 else None

    def _with_locked_tags(self, package: InstalledPackage) -> InstalledPackage:
        """pip goes by a wheel's name. One that was renamed by hand says something else inside."""
        wheel = self._wheel_of(package)
        return replace(package, tags=["-".join(wheel.removesuffix(".whl").split("-")[-3:])]) if wheel else package

    def builds_of(self, name: str) -> list[str | None]:
        """Hashes that tell two builds of one version apart, each None where it is not known."""
        inputs = self.manifest.annotations.inputs
        wheel = inputs.get(self._wheel_of(self.packages[name]) or "")
        return [self.manifest.inventory.package_files.get(name), inputs.get(Editable.file_name(name)), wheel]

    # A package's paths.

    def paths_of(self, name: str) -> set[str]:
        """Its files and links, with its bytecode, its editable source and its shortcuts in /envbuild."""
        if name not in self._paths:
            package = self.packages.get(name)
            paths = set(self._listed(package)) if package and package.has_record else set()
            paths |= {compiled for path in paths for compiled in self._bytecode(path)}
            if folder := self.manifest.pins.editable.get(name):
                paths.update(self.tree.files_under(self.tree.real(folder)))
            self._paths[name] = paths | set(self._shortcuts_to(paths))
        return self._paths[name]

    def _listed(self, package: InstalledPackage) -> Iterator[str]:
        text = b"".join(self.reader.read(self.files.content(package.record))).decode(errors="surrogateescape")
        for row in filter(None, csv.reader(text.splitlines())):
            folder, name = posixpath.split(posixpath.normpath(posixpath.join(package.site, row[0])))
            path = posixpath.join(self.tree.real(folder), name)
            if self.tree.get(path) and not self.tree.is_folder(path):
                yield path
        yield from self.tree.files_under(package.info or "")

    def _bytecode(self, source: str) -> list[str]:
        """Not every installer lists it. Left behind, it could pass for that of the other version."""
        folder, name = posixpath.split(source)
        if not name.endswith(".py"):
            return []
        cache, stem = f"{folder}/__pycache__", name.removesuffix("py")
        return [f"{cache}/{one}" for one in self.tree.entries(cache) if one.startswith(f"{stem}cpython-")]

    @cached_property
    def _shortcuts(self) -> dict[str, str]:
        """Each link in /envbuild, but those to the folder of all packages, and where it leads."""
        root = self.tree.real(ENVIRONMENT)
        links = (path for path in self.tree.files_under(root) if (node := self.tree.get(path)) and node.target)
        return {link: self.tree.real(link) for link in links if not is_inside(self.site, self.tree.real(link))}

    def _shortcuts_to(self, paths: set[str]) -> Iterator[str]:
        outside = {path for path in paths if not is_inside(path, self.site)}
        targets = outside | {folder for path in outside for folder in parents(path)}
        return (link for link, target in self._shortcuts.items() if target in targets)


def _is_wheel_of(file: str, package: InstalledPackage) -> bool:
    """A lock also has the tools that built its wheels, which may be other versions of the same packages."""
    if not file.endswith(".whl"):
        return False
    name, version, *_ = file.split("-")
    return (package_name(name), version.partition("+")[0]) == (package.name, package.version.partition("+")[0])
