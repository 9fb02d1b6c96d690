"""The results of init, check, lock and render."""

from typing import Literal

from envbuild.errors import EnvbuildError
from envbuild.results.base import Part, Result
from envbuild.results.common import Change, Check


class Reason(Part):
    text: str
    source: str


class Cell(Part):
    """One combination of a matrix's axes, and whether it can work."""

    name: str
    axes: dict[str, str]
    verdict: Literal["supported", "unverified", "rejected"]
    reasons: list[Reason]
    notes: list[Reason]
    # For a rejected cell: the most similar cell that can work.
    nearest: str | None


class BuiltCell(Cell):
    """A cell, and how far `lock` or `render` got with it."""

    status: str
    # What has changed in its lock.
    changes: list[Change]
    # How many files its lock names, and their size in bytes.
    locked_files: int
    locked_size: int
    dockerfile: str | None
    context: str | None
    image: str | None
    manifest: str | None
    # Where it was pushed: by its permanent tag, and by its digest.
    ref: str | None
    pinned: str | None
    checks: list[Check]
    log: str | None
    error: EnvbuildError | None


class InitResult(Result):
    matrix: str
    schema: str
    # What was found on this host, if it was looked at.
    host: str | None = None


class CheckResult(Result):
    cells: list[Cell]
    # The names of the cells that are not rejected.
    buildable: list[str]


class LockResult(Result):
    cells: list[BuiltCell]
    lock: str


class RenderResult(Result):
    cells: list[BuiltCell]
    # The folder with this matrix's Dockerfiles and manifests.
    folder: str
