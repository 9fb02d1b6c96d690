"""Writes the file for `docker buildx bake`. All matrices that are rendered into one folder share this file."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from envbuild import files, locks
from envbuild.model.names import slug
from envbuild.progress import Progress

Target = dict[str, Any]


def update_bake_file(
    folder: Path, name: str, cells: Mapping[str, tuple[Path, str]], kept: Collection[str], progress: Progress
) -> None:
    """Replace the targets of the matrix `name`, whose Dockerfiles are in `folder`.

    `cells` maps the name of each rendered cell to its Dockerfile and its platform.
    `kept` names the matrix's cells that were not rendered this time, and that keep their earlier targets.
    """
    path = folder.parent / files.BAKE_FILE
    targets: dict[str, Target] = {}
    for cell, (dockerfile, platform) in cells.items():
        target_name = _unique_name(_identifier(cell), targets)
        targets[target_name] = {
            "context": _escaped(folder / "context"),
            "dockerfile": _escaped(dockerfile),
            "platforms": [platform],
            "network": "none",
            "tags": [f"{name}:{slug(cell)[:120]}.bake"],
        }
    with locks.hold(folder.parent, f"another change to {path}", progress):
        for target_name, target in _earlier_targets(path).items():
            cell_folder = _dockerfile_of(target).parent
            if cell_folder.parent == folder and cell_folder.name not in kept:
                continue
            # If two matrices have a cell of the same name, the matrix that was rendered last gets the plain name.
            if target_name in targets:
                target_name = _unique_name(f"{_matrix_of(target)}-{target_name}", targets)
            targets[target_name] = target
        document = {"group": _groups(targets), "target": targets}
        files.write_text(path, json.dumps(document, indent=2, sort_keys=True) + "\n")


def _earlier_targets(path: Path) -> dict[str, Target]:
    """Read the targets whose Dockerfiles are still in the bake file's folder. A damaged bake file is started again."""
    targets = {}
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        for name, target in json.loads(path.read_bytes())["target"].items():
            dockerfile = _dockerfile_of(target)
            if dockerfile.is_relative_to(path.parent) and dockerfile.is_file():
                targets[name] = target
    return targets


def _groups(targets: Mapping[str, Target]) -> dict[str, object]:
    groups = {"default": sorted(targets)}
    for name in sorted(targets):
        groups.setdefault(f"matrix-{_matrix_of(targets[name])}", []).append(name)
    return {group: {"targets": names} for group, names in groups.items()}


def _unique_name(name: str, taken: Collection[str]) -> str:
    return f"{name}-{len(taken)}" if name in taken else name


def _identifier(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)


def _matrix_of(target: Target) -> str:
    """A Dockerfile's path ends with MATRIX/CELL/Dockerfile."""
    return _identifier(_dockerfile_of(target).parent.parent.name)


def _escaped(path: Path) -> str:
    """bake would read `${` and `%{` as the start of a template."""
    return str(path.absolute()).replace("${", "$${").replace("%{", "%%{")


def _dockerfile_of(target: Target) -> Path:
    return Path(target["dockerfile"].replace("$${", "${").replace("%%{", "%{"))
