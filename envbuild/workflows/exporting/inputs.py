"""export --inputs: the bases and the locked files with which a site can build a matrix with no network."""

from dataclasses import dataclass, field
from pathlib import Path

from envbuild.errors import overall_error
from envbuild.matrix.load import load_matrix
from envbuild.model.image import Image
from envbuild.places.place import copy
from envbuild.session import Session
from envbuild.workflows.lock import LockOptions, lock_cells
from envbuild.workflows.rendering.outcome import outcomes_for


@dataclass(frozen=True)
class BuildInputs:
    # By the tag that each base has on the engine.
    bases: dict[str, Image] = field(default_factory=dict)
    # The SHA-256 of each file.
    locked_files: list[str] = field(default_factory=list)


def store_build_inputs(session: Session, matrix_path: Path) -> BuildInputs:
    """Puts the inputs of every cell into the store, and lists them. The lock must not be stale."""
    matrix = load_matrix(matrix_path)
    outcomes = outcomes_for(matrix, only=())
    lock_cells(session, matrix, outcomes, LockOptions(locked=True))
    if error := overall_error([(outcome.cell.name, outcome.error) for outcome in outcomes]):
        raise error
    cells = [outcome.locked for outcome in outcomes if outcome.locked]

    bases = {}
    for tag in sorted({cell.foundation.base.local_tag for cell in cells}):
        if base := session.engine.inspect(tag):
            task = session.progress.task(f"keeping a backup of {tag}")
            copy(base.content, [session.runner.place(tag)], session.images, task)
            bases[tag] = base.content

    hashes: set[str] = set()
    for cell in cells:
        hashes.update(file.sha256 for file in cell.files)
    return BuildInputs(bases, sorted(hashes))
