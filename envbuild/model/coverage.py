"""Sums up an environment's evidence for each pair of driver and card."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from envbuild.model import gate
from envbuild.model.evidence import Evidence, Host, Observation, standing_failures
from envbuild.model.manifest import Manifest

Outcome = Literal["passed", "failed", "unproven"]


class DriverAndCard(NamedTuple):
    """A field is empty if the run found no driver, or no card."""

    driver: str
    card: str

    @classmethod
    def of(cls, host: Host) -> "DriverAndCard":
        first_device = host.devices[0] if host.devices else ""
        return cls(host.driver or "", host.model or first_device)


@dataclass(frozen=True)
class Coverage:
    where: DriverAndCard
    result: Outcome
    hosts: list[str]
    # The time of the last run.
    time: str
    # The failures that no retest has cleared.
    failures: list[Observation]

    def as_json(self) -> dict[str, Any]:
        where = {"driver": self.where.driver or None, "card": self.where.card or None}
        return where | {"result": self.result, "hosts": self.hosts, "time": self.time}


def coverage_of(manifest: Manifest, evidence: Sequence[Evidence]) -> list[Coverage]:
    groups: dict[DriverAndCard, list[Evidence]] = {}
    for record in evidence:
        groups.setdefault(DriverAndCard.of(record.host), []).append(record)
    # This uses all groups: a failure that never reached a card is in another group than the retest that clears it.
    standing = standing_failures(evidence)

    coverage = []
    for where, records in sorted(groups.items()):
        failures = [failure for failure in standing if DriverAndCard.of(failure.host) == where]
        coverage.append(
            Coverage(
                where=where,
                result=_outcome(manifest, records, failures),
                hosts=sorted({record.host.name for record in records}),
                time=max(record.time for record in records),
                failures=failures,
            )
        )
    return coverage


def _outcome(manifest: Manifest, records: Sequence[Evidence], failures: Sequence[Observation]) -> Outcome:
    if failures:
        return "failed"
    return "passed" if gate.judge(manifest, records, gate.Target()).passes else "unproven"
