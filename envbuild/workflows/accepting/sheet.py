"""The acceptance run as one self-contained HTML page."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from envbuild import files
from envbuild.model.acceptance import Judgement
from envbuild.model.difference import Change
from envbuild.model.document import now
from envbuild.model.evidence import Host
from envbuild.model.manifest import Manifest
from envbuild.resources import DATA


@dataclass(frozen=True)
class Sheet:
    old: Manifest
    new: Manifest
    host: Host
    judgement: Judgement
    groups: list[dict[str, Any]]
    changes: list[Change]
    workload: str | None
    rollback_commands: list[str]


def write_sheet(path: Path, sheet: Sheet) -> None:
    losses = [loss for group in sheet.groups for loss in group["losses"] if loss is not None]
    speeds = [
        speed
        for group in sheet.groups
        if group["throughput"]
        for speed in (*group["rounds"], group["throughput"]["high"])
    ]
    scales = {
        "least_loss": min(losses, default=0),
        "most_loss": max(losses, default=1),
        "steps": max(2, *(len(group["losses"]) for group in sheet.groups)),
        "most_speed": max(speeds, default=1),
    }
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string((DATA / "templates" / "acceptance.html.j2").read_text(encoding="utf-8"))
    files.write_text(path, template.render(vars(sheet) | scales, time=now()[:16].replace("T", " ")))
