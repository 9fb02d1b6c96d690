"""The parts that several commands' results have."""

from typing import Any, Literal

from envbuild.results.base import Part

CheckStatus = Literal["passed", "failed", "not-run"]


class Change(Part):
    """One difference between two environments, or between two versions of a lock."""

    kind: str
    name: str
    old: str | None
    new: str | None


class PlatformChange(Change):
    """A change of the SDK, framework, driver, Python or base. These have to fit together, so they are listed first."""


class Check(Part):
    """The result of one check on one host."""

    name: str
    status: CheckStatus
    detail: str
    optional: bool
    cause: str | None
    remedy: str | None
    seconds: float | None
    data: dict[str, Any]
    log: str | None
    output: str


class Finding(Part, omit_defaults=False):
    """One line of the answer of `doctor` or `verify`."""

    name: str
    status: Literal["ok", "warning", "failed"]
    message: str
    remedy: str = ""


class Release(Part):
    """One entry in a channel's history."""

    format: int
    number: int
    action: Literal["promote", "rollback", "adopt"]
    manifest: str
    # The number of the release that a rollback from this one goes to.
    parent: int | None
    # The id of the release before this one.
    previous: str | None
    time: str
    user: str
    reason: str
    forced: bool
    despite: list[str] = []
    approver: str = ""
    drivers: list[str] = []
