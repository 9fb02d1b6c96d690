"""The labels that envbuild puts on every image. No label holds a time, so equal inputs give the same digest."""

from envbuild.model.lock import LockedBase

_OCI = "org.opencontainers.image"
CELL_LABEL = "envbuild.cell"


def standard_labels(name: str, cell: str, base: LockedBase | None) -> dict[str, str]:
    """`base` is None for a draft, which has no lock."""
    labels = {CELL_LABEL: cell, f"{_OCI}.title": name, f"{_OCI}.version": cell}
    if base:
        # An empty digest still replaces the inherited label, which would name the base of the base.
        labels |= {f"{_OCI}.base.name": base.image, f"{_OCI}.base.digest": base.digest or ""}
    return labels
