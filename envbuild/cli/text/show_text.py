"""What show, capture and diff print."""

import json

from envbuild.cli.text.parts import drivers
from envbuild.display.difference import difference_text
from envbuild.display.text import Table, Text, moment
from envbuild.results import BuiltFrom, DiffResult, Evidence, ShowResult


def show(result: ShowResult) -> Text:
    if result.cyclonedx is not None:
        return [json.dumps(result.cyclonedx, indent=2)]
    for document in (result.requirements, result.kubernetes, result.sbatch):
        if document is not None:
            return [document.rstrip()]

    releases = [
        (
            release.channel,
            release.number,
            moment(release.time),
            release.action,
            release.user,
            release.approver,
            release.reason,
        )
        for release in result.releases
    ]
    return [
        _facts(result),
        Table(("channel", "release", "time (UTC)", "action", "who", "approver", "reason"), releases),
        Table(("package", "version"), sorted(result.packages.items())),
        Table(("tested (UTC)", "host", "driver", "card", "results"), map(_evidence_row, result.evidence)),
        "\n".join(failure.message for failure in result.failures),
    ]


def _facts(result: ShowResult) -> str:
    base = result.annotations["base"]
    facts = {
        "id": result.id,
        "image": result.image,
        "created": moment(result.created),
        "base": base["image"] if base else None,
        "system": f"{result.os or 'unknown'}, {result.platform}, {len(result.system)} packages",
        "python": result.python,
        "sdk": result.sdk,
        "deps ignored": ", ".join(result.deps_ignored),
        "removed": ", ".join(result.removed),
        "editable": ", ".join(f"{name} in {folder}" for name, folder in result.editable.items()),
        "built": "; ".join(f"{name} ({_origin(origin)})" for name, origin in result.built_from.items()),
        "channels": ", ".join(result.channels),
        "standing": result.standing,
        "drivers": drivers(result),
    }
    return "\n".join(f"{name + ':':<14}{value}" for name, value in facts.items() if value)


def _origin(origin: BuiltFrom) -> str:
    facts = [f"commit {origin.commit}"] if origin.commit else []
    if origin.network:
        facts.append("with the network")
    return ", ".join(facts)


def _evidence_row(evidence: Evidence) -> list[object]:
    results = " ".join(f"{check.name}:{check.status}" for check in evidence.checks)
    return [moment(evidence.time), evidence.host, evidence.driver, evidence.model, results]


def diff(result: DiffResult) -> Text:
    if not result.changes:
        return ["No difference."]
    return [f"From {result.labels[result.old]} to {result.labels[result.new]}", *difference_text(result.changes)]
