"""The labels by which an image says what it is. None holds a time, so that equal inputs give one digest."""

from envbuild.model.lock import LockedBase

_OCI = "org.opencontainers.image"
CELL_LABEL = "envbuild.cell"


def standard_labels(name: str, cell: str, base: LockedBase | None) -> dict[str, str]:
    """A draft has no locked base."""
    labels = {CELL_LABEL: cell, f"{_OCI}.title": name, f"{_OCI}.version": cell}
    if base:
        # Even with no digest to give, the base's own label must go: it names the base of the base.
        labels |= {f"{_OCI}.base.name": base.image, f"{_OCI}.base.digest": base.digest or ""}
    return labels
