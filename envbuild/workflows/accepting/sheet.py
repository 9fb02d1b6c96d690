"""Writes the acceptance sheet: one HTML page that needs no other file."""

from pathlib import Path
from typing import Any

import jinja2

from envbuild import files
from envbuild.model.document import now
from envbuild.model.manifest import Manifest
from envbuild.resources import DATA
from envbuild.session import Session
from envbuild.workflows.accepting.result import Comparison
from envbuild.workflows.reading.difference import difference
from envbuild.workflows.reading.records import released_manifests


def write_sheet(session: Session, path: Path, comparison: Comparison) -> None:
    groups = comparison.figures()
    page = _template().render(
        old=comparison.old,
        new=comparison.new,
        host=comparison.host,
        judgement=comparison.judgement,
        workload=comparison.workload,
        groups=groups,
        rollback_commands=_rollback_commands(session, comparison.old),
        changes=difference(session, comparison.old, comparison.new),
        time=now()[:16].replace("T", " "),
        **_chart_scales(groups),
    )
    files.write_text(path, page)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string((DATA / "templates" / "acceptance.html.j2").read_text(encoding="utf-8"))


def _rollback_commands(session: Session, old: Manifest) -> list[str]:
    """A command for each channel on which the old environment is live, or one with a placeholder if there is none."""
    channels = released_manifests(session, 0).get(old.id) or ["CHANNEL"]
    return [f"envbuild rollback {channel} --to {old.id[:12]}" for channel in channels]


def _chart_scales(groups: list[dict[str, Any]]) -> dict[str, float]:
    """The ends of the charts' axes."""
    losses = []
    speeds = []
    # An axis needs at least two points.
    steps = 2
    for group in groups:
        losses += [loss for loss in group["losses"] if loss is not None]
        steps = max(steps, len(group["losses"]))
        if group["throughput"]:
            speeds += [*group["rounds"], group["throughput"]["high"]]
    return {
        "least_loss": min(losses, default=0),
        "most_loss": max(losses, default=1),
        "steps": steps,
        "most_speed": max(speeds, default=1),
    }
