"""An environment's evidence, summed up for each driver and card."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from envbuild.model import gate
from envbuild.model.evidence import Evidence, Host, Observation, standing_failures
from envbuild.model.manifest import Manifest


class DriverAndCard(NamedTuple):
    """Each is empty if the run saw none."""

    driver: str
    card: str

    @classmethod
    def of(cls, host: Host) -> "DriverAndCard":
        return cls(host.driver or "", host.model or next(iter(host.devices), ""))


@dataclass(frozen=True)
class Coverage:
    where: DriverAndCard
    result: Literal["passed", "failed", "unproven"]
    hosts: list[str]
    # Of the last run.
    time: str
    # Those that stand.
    failures: list[Observation]

    def as_json(self) -> dict[str, Any]:
        where = {"driver": self.where.driver or None, "card": self.where.card or None}
        return where | {"result": self.result, "hosts": self.hosts, "time": self.time}


def coverage_of(manifest: Manifest, evidence: Sequence[Evidence]) -> list[Coverage]:
    groups: dict[DriverAndCard, list[Evidence]] = {}
    for record in evidence:
        groups.setdefault(DriverAndCard.of(record.host), []).append(record)
    # Over all of the evidence: a failure that never reached the card is cleared by a run that did.
    standing = standing_failures(evidence)

    coverage = []
    for where, records in sorted(groups.items()):
        failures = [failure for failure in standing if DriverAndCard.of(failure.host) == where]
        hosts = sorted({record.host.name for record in records})
        time = max(record.time for record in records)
        coverage.append(Coverage(where, _result(manifest, records, failures), hosts, time, failures))
    return coverage


def _result(
    manifest: Manifest, records: Sequence[Evidence], failures: Sequence[Observation]
) -> Literal["passed", "failed", "unproven"]:
    if failures:
        return "failed"
    return "passed" if gate.judge(manifest, records, gate.Target()).passes else "unproven"
