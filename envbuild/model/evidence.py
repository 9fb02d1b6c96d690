"""Results of checks, and the rule that says whether they are enough."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from envbuild.model import versions
from envbuild.model.document import Document, Format, Sha256, digest_of
from envbuild.model.manifest import Manifest

Status = Literal["passed", "failed", "not-run"]


class Result(Document):
    name: str
    status: Status
    detail: str
    optional: bool = False
    cause: str | None = None
    remedy: str | None = None
    seconds: float | None = None
    data: dict[str, Any] = {}
    # The whole log's path on the machine that ran the command, and the part of it that travels with the record.
    log: str | None = None
    output: str = ""


class Host(Document):
    name: str = ""
    runtime: str | None = None
    driver: str | None = None
    devices: list[str] = []
    model: str | None = None

    def is_like(self, other: "Host") -> bool:
        return (self.runtime, self.driver, self.devices[:1]) == (other.runtime, other.driver, other.devices[:1])


class Evidence(Document):
    format: Format = 1
    manifest: Sha256
    time: str
    host: Host
    checks: list[Result]

    @property
    def id(self) -> str:
        return digest_of(self.compact())

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | self.host.as_json() | {"host": self.host.name}


def latest_results(manifest: Manifest, evidence: Iterable[Evidence]) -> dict[str, Result]:
    """Each check's last real result, from the device model that the cell names."""
    models = {check.name: check.model for check in manifest.checks}
    latest: dict[str, Result] = {}
    for record in sorted(evidence, key=lambda record: record.time):
        for result in record.checks:
            model = models.get(result.name)
            if result.status != "not-run" and (not model or model.lower() == (record.host.model or "").lower()):
                latest[result.name] = result
    return latest


def objections(manifest: Manifest, evidence: Iterable[Evidence]) -> list[str]:
    """Why the evidence does not pass; empty when it does."""
    latest = latest_results(manifest, evidence)
    failed = [f"{name} failed ({result.detail})" for name, result in latest.items() if result.status == "failed"]
    return failed + [
        f"{check.name} has not run" + (f" on a {check.model}" if check.model else "")
        for check in manifest.checks
        if not check.optional and check.name not in latest
    ]


def on_driver(evidence: Iterable[Evidence], driver: str) -> list[Evidence]:
    return [record for record in evidence if record.host.driver and versions.is_within(record.host.driver, driver)]


def proven_drivers(manifest: Manifest, evidence: Sequence[Evidence]) -> list[str]:
    drivers = sorted({record.host.driver for record in evidence if record.host.driver})
    return [driver for driver in drivers if not objections(manifest, on_driver(evidence, driver))]
