"""list and show."""

import itertools
from dataclasses import dataclass
from typing import Any

from envbuild.model.evidence import Evidence, latest_results, objections, proven_drivers
from envbuild.model.manifest import Manifest
from envbuild.model.release import lineage
from envbuild.session import Session


@dataclass(frozen=True)
class Record:
    manifest: Manifest
    evidence: list[Evidence]
    channels: list[str]

    @property
    def standing(self) -> str:
        if not objections(self.manifest, self.evidence):
            return "passed"
        results = latest_results(self.manifest, self.evidence).values()
        return "failed" if any(result.status == "failed" for result in results) else "unproven"

    def summary(self) -> dict[str, Any]:
        manifest = self.manifest
        return {
            "id": manifest.id,
            "name": manifest.name,
            "cell": manifest.cell,
            "image": manifest.image,
            "platform": manifest.platform,
            "created": manifest.annotations.created,
            "standing": self.standing,
            "drivers": proven_drivers(manifest, self.evidence),
            "channels": self.channels,
        }

    def as_json(self) -> dict[str, Any]:
        manifest = self.manifest
        return {
            **self.summary(),
            **manifest.inventory.as_json(),
            "deps_ignored": [name for check in manifest.checks if check.pins for name in check.pins.deps_ignored],
            "layers": manifest.layers,
            "config": manifest.config,
            "run": manifest.run.compact(),
            "checks": [check.compact() for check in manifest.checks],
            "annotations": {key: value for key, value in manifest.annotations.as_json().items() if key != "errors"},
            "evidence": [record.as_json() for record in self.evidence],
        }


def held_by_channels(session: Session, depth: int) -> dict[str, list[str]]:
    """Manifest ids of the live releases and their next `depth` rollback targets, with the REFs that name them."""
    held: dict[str, list[str]] = {}
    ledger = session.ledger
    for channel in ledger.channels():
        releases = lineage(ledger.head(channel), lambda number, name=channel: ledger.release(name, number))  # type: ignore[misc]
        for back, release in enumerate(itertools.islice(releases, depth + 1)):
            held.setdefault(release.manifest, []).append(f"{channel}~{back}" if back else channel)
    return held


def describe(session: Session, manifests: list[Manifest]) -> list[Record]:
    held = held_by_channels(session, 1)
    return [Record(one, session.ledger.evidence(one.id), held.get(one.id, [])) for one in manifests]
