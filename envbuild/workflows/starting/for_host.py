"""Fits a starter matrix to this host's driver and cards."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from envbuild.errors import BadInput
from envbuild.matrix.load import LoadedMatrix, load_matrix
from envbuild.model import versions
from envbuild.model.cell import Spec
from envbuild.model.evidence import Host
from envbuild.model.stack import Stack
from envbuild.progress import Progress
from envbuild.stacks import load_stack, shipped_names
from envbuild.workflows.proving.vendor_tool import ask_host


@dataclass(frozen=True)
class Cards:
    stack_name: str
    stack: Stack
    host: Host

    @property
    def description(self) -> str:
        driver = f"driver {self.host.driver}" if self.host.driver else "an unknown driver"
        # On one line, because it also goes into a comment.
        return " ".join(f"{len(self.host.devices)} x {self.host.devices[0]}, with {driver}".split())


def find_cards(stack_name: str | None, progress: Progress) -> Cards | None:
    """Asks the vendor's tool of that stack, or with no stack, of each shipped stack."""
    for name in [stack_name] if stack_name else shipped_names():
        stack = load_stack(name)
        answer = ask_host(stack)
        if answer is None:
            continue
        host, obstacle = answer
        if host.devices:
            return Cards(name, stack, host)
        reason = f": {obstacle.detail}" if obstacle else ""
        progress.warn(f"No card of the {stack.name} stack was found on this host{reason.rstrip('.')}.")
    return None


def fitted(starter: str, cards: Cards, progress: Progress) -> str:
    """A matrix of the starter's cells that fit the host. If none does, the starter as it is."""
    if cards.stack_name.lower() not in shipped_names():
        # A stack file has no starter cells to choose from.
        return starter
    specs = _fitting_driver(_on_card(_load(starter), cards), cards.host.driver, progress)
    if not specs:
        progress.warn(f"No starter cell fits this host's {cards.description}. The matrix has the usual starter cells.")
        return starter
    heading = f"# These cells fit the host on which this file was written: {cards.description}.\n"
    matrix = _matrix_text(cards.stack_name, [spec.cell.axes for spec in specs])
    return "\n".join([heading + matrix, *_notes_in(starter)])


def _notes_in(starter: str) -> list[str]:
    """The paragraphs that are only comments, such as the one that says where the SDK's archives go."""
    notes = []
    for paragraph in starter.strip().split("\n\n"):
        if all(line.startswith("#") for line in paragraph.splitlines()):
            notes.append(f"{paragraph}\n")
    return notes


def _on_card(starter: LoadedMatrix, cards: Cards) -> list[Spec]:
    """The starter's cells with the host's card in place of theirs, without those that cannot work on that card."""
    specs: dict[str, Spec] = {}
    for cell in starter.cells:
        try:
            specs |= _load(_matrix_text(cards.stack_name, [_with_card(cell.axes, cards)])).specs
        except BadInput:
            # The stack does not know this card, or has no SDK for it.
            continue
    return list(specs.values())


def _with_card(axes: dict[str, str], cards: Cards) -> dict[str, str]:
    """The stack's default card is not added to a cell that names none, so that the cell keeps its name."""
    model = cards.host.model or ""
    for name, axis in cards.stack.axes.items():
        if axis.device and (name in axes or model != axis.default):
            axes = axes | {name: model}
    return axes


def _fitting_driver(specs: Sequence[Spec], driver: str | None, progress: Progress) -> list[Spec]:
    """A minimum driver is a must. A paired driver is only the one that the vendor released beside the SDK."""
    if not driver:
        return list(specs)
    possible = [spec for spec in specs if not _needs_newer_driver(spec, driver)]
    paired = [spec for spec in possible if _is_paired_with(spec, driver)]
    if paired:
        return paired
    if any(spec.settings.paired_driver for spec in possible):
        progress.warn(f"No starter cell has an SDK that was released with driver {driver}. The checks will decide.")
    return possible


def _needs_newer_driver(spec: Spec, driver: str) -> bool:
    minimum = spec.settings.minimum_driver
    return minimum is not None and versions.matches(driver, f"<{minimum}")


def _is_paired_with(spec: Spec, driver: str) -> bool:
    paired = spec.settings.paired_driver
    return paired is not None and versions.is_within(driver, paired)


def _matrix_text(stack_name: str, cells: Sequence[dict[str, str]]) -> str:
    lines = [f"  - {yaml.safe_dump(axes, default_flow_style=True, width=200)}" for axes in cells]
    return f"format: 1\nname: train\nstack: {stack_name}\n\ninclude:\n{''.join(lines)}"


def _load(text: str) -> LoadedMatrix:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "envbuild.yaml")
        path.write_text(text, encoding="utf-8")
        return load_matrix(path)
