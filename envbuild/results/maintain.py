"""The results of export, import, doctor, gc and schema."""

from typing import Any

from envbuild.results.base import Part, Result
from envbuild.results.common import Finding
from envbuild.results.records import ShowResult


class ExportedImage(Part):
    manifest: str
    digest: str


class Contents(Part):
    """How much an export file holds."""

    images: int
    locked_files: int
    evidence: int


class ExportResult(Result):
    file: str
    size: int
    manifests: list[str]
    images: list[ExportedImage]
    channels: list[str]
    signatures: int
    without: list[str]
    contents: Contents


class PushedImage(Part):
    manifest: str
    ref: str
    pinned: str


class ImportResult(Result):
    """What `import` brought. Every attribute of `first`, such as `id` and `packages`, is an attribute here too."""

    manifests: list[str]
    # Those of `manifests` that `export` was asked for. The others are earlier releases of a channel.
    asked: list[str]
    # The channels whose history the file holds, by their names here. `channel` is the first of them.
    histories: list[str]
    channel: str | None
    pushed: list[PushedImage]
    contents: Contents
    # What `show` gives for the first of `manifests`. None if the file holds only the inputs of a build.
    first: ShowResult | None = None

    def __getattr__(self, name: str) -> Any:
        if name not in ShowResult.__struct_fields__:
            raise AttributeError(name)
        return getattr(self.first, name)

    def as_json(self) -> dict[str, Any]:
        fields = super().as_json()
        first: dict[str, Any] = fields.pop("first", {})
        return fields | first


class Device(Part):
    name: str
    model: str | None


class Host(Part):
    driver: str | None
    devices: list[Device]


class DoctorResult(Result):
    findings: list[Finding]
    # Set only with `stack`.
    host: Host | None = None


class GcResult(Result):
    # The image tags that were removed, the number of stored files, and their size.
    images: list[str]
    files: int
    bytes: int
    dry_run: bool


class SchemaResult(Result):
    schema: dict[str, Any]
