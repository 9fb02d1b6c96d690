"""The results of show, capture, list, diff and report."""

from typing import Any, Literal

from envbuild.results.base import Part, Result
from envbuild.results.build import Cell
from envbuild.results.common import Change, Check, Release

Standing = Literal["passed", "failed", "mixed", "unproven"]


class Failure(Part):
    """A failed check that blocks a promotion until it passes again on the same host."""

    check: str
    detail: str
    time: str
    host: str
    driver: str | None
    model: str | None
    runtime: str | None
    # All of that as one sentence.
    message: str


class Evidence(Part):
    """One run of checks on one host."""

    id: str
    format: int
    manifest: str
    time: str
    # Both are the host's name.
    host: str
    name: str
    runtime: str | None
    driver: str | None
    devices: list[str]
    model: str | None
    checks: list[Check]
    # The ids of the records whose failures this run has repeated with a pass.
    supersedes: list[str]


class BuiltFrom(Part):
    """Where a wheel that was built from source came from."""

    commit: str | None
    network: bool


class ChannelRelease(Release, kw_only=True):
    channel: str


class ShowResult(Result):
    """One environment: its manifest, its evidence and its channels."""

    id: str
    name: str
    cell: str
    image: str
    platform: str
    created: str
    standing: Standing
    tested: bool
    # The drivers on which it has passed, and those on which it has failed.
    drivers: list[str]
    failed_drivers: list[str]
    failures: list[Failure]
    # `train:prod` where it is live, and `train:prod~1` where it is the rollback target.
    channels: list[str]

    os: str | None
    python: str | None
    interpreter: str | None
    sdk: str | None
    # Versions by name, of the OS packages and of the Python packages.
    system: dict[str, str]
    packages: dict[str, str]
    package_files: dict[str, str]
    deps_ignored: list[str]
    removed: list[str]
    editable: dict[str, str]
    built_from: dict[str, BuiltFrom]

    # These are as in the manifest file.
    layers: list[str]
    config: dict[str, Any]
    run: dict[str, Any]
    checks: list[dict[str, Any]]
    annotations: dict[str, Any]

    evidence: list[Evidence]
    # On each channel, the last release that made it live.
    releases: list[ChannelRelease]

    # `show(format=...)` sets the one that it names.
    cyclonedx: dict[str, Any] | None = None
    requirements: str | None = None
    kubernetes: str | None = None
    sbatch: str | None = None


class HeldPackage(Part):
    # A Python package is a `package`, and an OS package is `system`.
    kind: Literal["package", "system"]
    name: str
    version: str


class Coverage(Part):
    """An environment's evidence for one driver and one card."""

    driver: str | None
    card: str | None
    result: Literal["passed", "failed", "unproven"]
    hosts: list[str]
    time: str


class ManifestSummary(Part):
    """One line of `list`. The fields mean the same as in `ShowResult`."""

    id: str
    name: str
    cell: str
    image: str
    platform: str
    created: str
    standing: Standing
    tested: bool
    drivers: list[str]
    failed_drivers: list[str]
    failures: list[Failure]
    channels: list[str]
    # In a repository: its permanent tag.
    ref: str | None = None
    # With `holding`: the packages that matched.
    holding: list[HeldPackage] | None = None
    # In a report.
    coverage: list[Coverage] | None = None


class LiveChannel(Part):
    channel: str
    manifest: str
    release: Release
    rollback_target: str | None
    # The channel's tag does not name the image of its live release.
    drifted: bool


class ListResult(Result):
    manifests: list[ManifestSummary]
    channels: list[str]
    # These two are set only for a repository.
    repository: str | None = None
    live: list[LiveChannel] | None = None


class DiffResult(Result):
    old: str
    new: str
    changes: list[Change]


class ReportedCell(Cell):
    manifests: list[str]


class ReportedRelease(Release, kw_only=True):
    # What differs from the release before it.
    changes: list[Change]


class ReportedChannel(LiveChannel):
    pinned: str | None
    releases: list[ReportedRelease]


class ReportResult(Result):
    # The file that was written.
    report: str
    repository: str | None
    cells: list[ReportedCell]
    manifests: list[ManifestSummary]
    channels: list[str]
    live: list[ReportedChannel]
