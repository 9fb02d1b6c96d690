"""The manifest: the record of one environment, which never changes and is identified by its hash."""

from functools import cached_property
from typing import Any, Literal

from envbuild.errors import BadInput
from envbuild.model import fields
from envbuild.model.document import Document, Sha256, digest_of, load_stored, validate_stored
from envbuild.model.image import Image
from envbuild.model.lock import Commit, LockedBase, Token
from envbuild.model.names import package_name, permanent_tag
from envbuild.model.proving import Framework, Kernel, KnownError, RunOptions, Toolchain


class Inventory(Document):
    """What is installed in an image."""

    os: str | None = None
    python: str | None = None
    interpreter: str | None = None
    sdk: str | None = None
    system: dict[str, str] = {}
    packages: dict[str, str] = {}
    # One hash per Python package, over its files.
    package_files: dict[str, str] = {}


class Pins(Document):
    """What must be installed in an image, according to the lock. The `pins` check compares the image with this."""

    python: str | None = None
    packages: dict[str, str] = {}
    system: dict[str, str] = {}
    # Packages in the finished image that are neither in the lock nor in the foundation.
    unlocked: list[str] = []
    deps_ignored: list[str] = []
    # Each editable install's folder.
    editable: dict[str, str] = {}
    # Packages that must not be installed.
    removed: list[str] = []


class WheelOrigin(Document):
    """Facts about a wheel's build from source that its hash does not show."""

    commit: Commit | None = None
    network: bool = False

    def __str__(self) -> str:
        facts = [f"commit {self.commit}"] if self.commit else []
        if self.network:
            facts.append("with the network")
        return ", ".join(facts)


class CheckDefinition(Document):
    name: fields.Word
    timeout: float
    optional: bool = False
    device: bool = True
    run: str | None = None
    expect: str | None = None
    testinfra: str | None = None
    pins: Pins | None = None
    toolchain: Toolchain | None = None
    framework: Framework | None = None
    kernel: Kernel | None = None
    # The card model that the check must pass on.
    model: str | None = None


class Annotations(Document):
    """Facts about an environment that are not part of its id."""

    created: str
    envbuild: str
    stack: str | None = None
    axes: dict[str, str] = {}
    verdict: str | None = None
    base: LockedBase | None = None
    captured_from: str | None = None
    docker_id: str | None = None
    size: int | None = None
    # The hash of every file that the lock has for this cell, by file name.
    inputs: dict[str, Sha256] = {}
    paired_driver: str | None = None
    minimum_driver: str | None = None
    errors: list[KnownError] = []


class Manifest(Document):
    NEWEST_FORMAT = 2

    # Only a manifest that uses a field of format 2 has that format, so that release 0.1 still reads the others.
    format: Literal[1, 2] = 1
    name: fields.Repository
    cell: Token
    platform: str
    layers: list[Sha256]
    config: dict[str, Any]
    inventory: Inventory
    run: RunOptions
    checks: list[CheckDefinition]
    # The wheels that were built from a git repository or with the network, by package name.
    built_from: dict[str, WheelOrigin] = {}
    annotations: Annotations

    @cached_property
    def id(self) -> str:
        return digest_of({key: value for key, value in self.compact().items() if key != "annotations"})

    @property
    def pins(self) -> Pins:
        for check in self.checks:
            if check.pins:
                return check.pins
        return Pins()

    @property
    def model(self) -> str | None:
        """The card model that the environment is for. None if it is for any model."""
        for check in self.checks:
            if check.model:
                return check.model
        return None

    @property
    def framework_packages(self) -> set[str]:
        """The framework that the checks use, and its device plugins, such as torch and torch-musa."""
        names = []
        for check in self.checks:
            if check.framework:
                names += [check.framework.probe, *check.framework.imports]
        return {package_name(name) for name in names}

    def in_oldest_format(self) -> "Manifest":
        """Return this manifest in the oldest format that has all the fields that it uses."""
        needs_format_2 = self.pins.editable or self.pins.removed or self.built_from or "runners" in self.run.compact()
        # `model_copy` would also copy the cached id, which depends on the format.
        values = {name: getattr(self, name) for name in Manifest.model_fields}
        values["format"] = 2 if needs_format_2 else 1
        return Manifest(**values)

    @property
    def content(self) -> Image:
        return Image(platform=self.platform, layers=self.layers, config=self.config)

    @property
    def tag(self) -> str:
        return permanent_tag(self.cell, self.id)

    @property
    def image(self) -> str:
        return f"{self.name}:{self.tag}"

    @property
    def label(self) -> str:
        return f"{self.name}@{self.cell} ({self.id[:12]})"

    def stored(self) -> dict[str, Any]:
        """Return the JSON data that is written to files and registries. `parse_manifest` reads it back."""
        return {"id": self.id} | self.compact()


def parse_manifest(text: str | bytes, origin: str) -> Manifest:
    """Read a stored manifest, and refuse it if the hash of its content is not its id."""
    data = load_stored(text, origin, Manifest.NEWEST_FORMAT)
    claimed = data.pop("id", None) if isinstance(data, dict) else None
    manifest = validate_stored(Manifest, data, origin)
    if claimed != manifest.id:
        message = f"{origin} was altered: its content does not give its id."
        raise BadInput("damaged-record", message, "Use the manifest as envbuild wrote it.")
    return manifest
