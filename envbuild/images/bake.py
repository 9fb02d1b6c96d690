"""The file for `docker buildx bake`."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from envbuild.model.names import slug


def bake_file(name: str, context: Path, cells: Mapping[str, tuple[Path, str]]) -> str:
    """`cells` maps a cell's name to its Dockerfile and platform."""
    targets: dict[str, object] = {}
    for cell, (dockerfile, platform) in cells.items():
        target = re.sub(r"[^\w-]", "_", cell)
        targets[f"{target}-{len(targets)}" if target in targets else target] = {
            "context": _literal(context),
            "dockerfile": _literal(dockerfile),
            "platforms": [platform],
            "network": "none",
            "tags": [f"{name}:{slug(cell)[:120]}.bake"],
        }
    return json.dumps({"group": {"default": {"targets": list(targets)}}, "target": targets}, indent=2) + "\n"


def _literal(path: Path) -> str:
    return str(path.absolute()).replace("${", "$${").replace("%{", "%%{")
