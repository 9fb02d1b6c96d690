"""The results of checks, and the rule for when a retest clears a failure."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from envbuild.model.document import Document, Sha256, digest_of

Status = Literal["passed", "failed", "not-run"]
# A key in a result's `data`. Its value lists the hosts that ran the check together.
ACROSS_NODES = "across_nodes"


class Subject(NamedTuple):
    """What a result is about. A pass can clear only a failure with the same subject."""

    check: str
    against: str | None
    is_across_nodes: bool


class HostKind(NamedTuple):
    """What can make a check give another result on another host. None means unknown."""

    driver: str | None
    model: str | None
    runtime: str | None


class Result(Document):
    name: str
    status: Status
    detail: str
    optional: bool = False
    cause: str | None = None
    remedy: str | None = None
    seconds: float | None = None
    data: dict[str, Any] = {}
    # The path of the whole log, on the machine that ran the command.
    log: str | None = None
    # The part of the log that is stored with the record.
    output: str = ""

    @property
    def against(self) -> str | None:
        """For an acceptance verdict, the id of the environment that this one was compared with."""
        return self.data.get("old")

    @property
    def subject(self) -> Subject:
        return Subject(self.name, self.against, is_across_nodes=bool(self.data.get(ACROSS_NODES)))


class Host(Document):
    name: str = ""
    runtime: str | None = None
    driver: str | None = None
    devices: list[str] = []
    model: str | None = None

    @property
    def kind(self) -> HostKind:
        return HostKind(self.driver, self.model, self.runtime)

    def may_be_like(self, other: "Host") -> bool:
        """Tell whether all that is known of this host's kind is true of `other` too.

        A run that failed before it reached a card knows neither the driver nor the model.
        """
        pairs = zip(self.kind, other.kind, strict=True)
        return all(value is None or value == other_value for value, other_value in pairs)

    def is_like(self, other: "Host") -> bool:
        """Tell whether the hosts have the same runtime, driver and first card."""
        return (self.runtime, self.driver, self.devices[:1]) == (other.runtime, other.driver, other.devices[:1])

    def __str__(self) -> str:
        driver = f"driver {self.driver}" if self.driver else None
        details = ", ".join(detail for detail in (driver, self.model, self.runtime) if detail)
        return f"{self.name} ({details})" if details else self.name


class Evidence(Document):
    """The results of one run of an environment's checks on one host."""

    NEWEST_FORMAT = 2

    # Only a record with `supersedes` is of format 2, so that release 0.1 still reads the others.
    format: Literal[1, 2] = 1
    manifest: Sha256
    # The time is only shown. No rule uses it, because the clocks of machines differ.
    time: str
    host: Host
    checks: list[Result]
    # The ids of the earlier records whose failures this run retested and passed.
    supersedes: list[Sha256] = []

    @property
    def id(self) -> str:
        return digest_of(self.compact())

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.checks if result.status == "failed"]

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | self.host.as_json() | {"id": self.id, "host": self.host.name}

    def after(self, seen: Iterable["Evidence"]) -> "Evidence":
        """Return this record with `supersedes` filled in. `seen` is the evidence known when the run began."""
        passes = list(observations([self], "passed"))
        cleared = set()
        for failure in observations(seen, "failed"):
            if any(passed.repeats(failure) for passed in passes):
                cleared.add(failure.record.id)
        if not cleared:
            return self
        return self.model_copy(update={"format": 2, "supersedes": sorted(cleared)})


@dataclass(frozen=True)
class Observation:
    """One check's result on one host."""

    record: Evidence
    result: Result

    @property
    def host(self) -> Host:
        return self.record.host

    def repeats(self, other: "Observation") -> bool:
        """Tell whether this is a retest of `other`: the same check and host, and the same driver, card and runtime."""
        is_same_check = self.result.subject == other.result.subject
        return is_same_check and self.host.name == other.host.name and other.host.may_be_like(self.host)

    def __str__(self) -> str:
        return f"{self.result.name} {self.result.status} on {self.host}: {self.result.detail.rstrip('.')}"

    def as_json(self) -> dict[str, Any]:
        return {
            "check": self.result.name,
            "detail": self.result.detail,
            "time": self.record.time,
            "host": self.host.name,
            "driver": self.host.driver,
            "model": self.host.model,
            "runtime": self.host.runtime,
        }


def observations(evidence: Iterable[Evidence], status: Status) -> Iterator[Observation]:
    for record in evidence:
        for result in record.checks:
            if result.status == status:
                yield Observation(record, result)


def standing_failures(evidence: Sequence[Evidence]) -> list[Observation]:
    """Return the failures that no retest has cleared. Of several equal failures on a host, only the last is given."""
    retests = [passed for passed in observations(evidence, "passed") if passed.record.supersedes]
    standing = {}
    for failure in observations(evidence, "failed"):
        if not _is_cleared(failure, retests):
            key = (failure.result.subject, failure.host.name, failure.host.kind)
            standing[key] = failure
    return list(standing.values())


def _is_cleared(failure: Observation, retests: Iterable[Observation]) -> bool:
    record_id = failure.record.id
    return any(record_id in retest.record.supersedes and retest.repeats(failure) for retest in retests)
