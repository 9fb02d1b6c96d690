"""Turns the comparison of two environments into evidence, and into the result of `accept`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envbuild import results
from envbuild.errors import Refused
from envbuild.model.acceptance import Group, Judgement
from envbuild.model.document import now
from envbuild.model.evidence import Evidence, Host, Result, Status
from envbuild.model.manifest import Manifest
from envbuild.model.settings import ACCEPT_CHECK

_STATUS_BY_VERDICT: dict[str, Status] = {"accepted": "passed", "rejected": "failed", "inconclusive": "not-run"}


@dataclass(frozen=True)
class Comparison:
    old: Manifest
    new: Manifest
    host: Host
    groups: list[Group]
    judgement: Judgement
    # The user's own command, or None for the default workload.
    workload: str | None
    logs: Path

    def figures(self) -> list[dict[str, Any]]:
        """Each group's measurements, as JSON."""
        baseline = self.groups[0]
        return [group.as_json(baseline) for group in self.groups]


def as_evidence(comparison: Comparison) -> Evidence:
    """The verdict is recorded as an optional check of the new environment."""
    judgement = comparison.judgement
    old_id = comparison.old.id
    result = Result(
        name=ACCEPT_CHECK,
        status=_STATUS_BY_VERDICT[judgement.verdict],
        detail=f"{judgement.verdict} against {old_id[:12]}. {' '.join(judgement.reasons)}",
        optional=True,
        data={"old": old_id, "verdict": judgement.verdict, "run": comparison.workload, "groups": comparison.figures()},
        log=str(comparison.logs),
    )
    return Evidence(manifest=comparison.new.id, time=now(), host=comparison.host, checks=[result])


def accept_result(comparison: Comparison, report: Path) -> results.AcceptResult:
    judgement = comparison.judgement
    return results.AcceptResult(
        verdict=judgement.verdict,
        reasons=judgement.reasons,
        cause=judgement.cause,
        helps=judgement.helps,
        groups=[results.Group.from_json(group) for group in comparison.figures()],
        report=str(report),
        logs=str(comparison.logs),
        error=_verdict_error(judgement, report),
    )


def _verdict_error(judgement: Judgement, report: Path) -> Refused | None:
    if judgement.verdict == "rejected":
        return Refused("rejected", "The upgrade is rejected.", f"Read {report}")
    if judgement.verdict == "inconclusive":
        return Refused("inconclusive", "The upgrade is inconclusive.", f"Read {report}")
    return None
