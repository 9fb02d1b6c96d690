"""A report, arranged for its templates."""

from collections import Counter
from functools import cached_property
from typing import Any

from envbuild.display.difference import difference_text
from envbuild.display.text import Table, harmless
from envbuild.model.cell import Cell, Reason
from envbuild.model.coverage import Coverage, DriverAndCard
from envbuild.model.difference import Change
from envbuild.model.holding import Held, everything_in
from envbuild.model.manifest import Manifest
from envbuild.model.names import slug
from envbuild.workflows import as_results
from envbuild.workflows.reading.records import Record
from envbuild.workflows.reporting.cells import ReportedCell
from envbuild.workflows.reporting.gathering import Report
from envbuild.workflows.reporting.grid import Grid, grids_of, natural_order


def _known_issues(cell: Cell) -> list[Reason]:
    """Those of a cell that cannot work anyway would only crowd the grid."""
    return [] if cell.verdict == "rejected" else cell.notes


class Layout:
    def __init__(self, report: Report) -> None:
        self._report = report
        self.by_id = {record.manifest.id: record for record in report.records}

    @cached_property
    def grids(self) -> list[Grid]:
        return grids_of(self._report.cells)

    @cached_property
    def verdicts(self) -> Counter[str]:
        return Counter(one.cell.verdict for one in self._report.cells)

    @cached_property
    def reasons(self) -> dict[Reason, int]:
        """Each is told once, under a number. Known issues come after the reasons for verdicts."""
        cells = [one.cell for one in self._report.cells]
        reasons = [reason for cell in cells for reason in cell.reasons]
        notes = [note for cell in cells for note in _known_issues(cell)]
        return {reason: number for number, reason in enumerate(dict.fromkeys([*reasons, *notes]), 1)}

    def reason_numbers(self, one: ReportedCell) -> str:
        numbers = sorted(self.reasons[reason] for reason in (*one.cell.reasons, *_known_issues(one.cell)))
        return ", ".join(map(str, numbers))

    @cached_property
    def records(self) -> list[Record]:
        """What is live, then the rollback targets, then the rest; of each, the newest first."""
        newest_first = self._report.records[::-1]
        return sorted(newest_first, key=lambda record: (not record.live_on, not record.channels))

    @cached_property
    def drivers_and_cards(self) -> list[DriverAndCard]:
        return sorted({one.where for record in self.records for one in record.coverage}, key=natural_order)

    def coverage_row(self, record: Record) -> list[Coverage | None]:
        by_place = {one.where: one for one in record.coverage}
        return [by_place.get(where) for where in self.drivers_and_cards]

    def short(self, ref: str) -> str:
        """A channel without the repository, where the whole report is about one."""
        return ref.removeprefix(f"{self._report.repository}:") if self._report.repository else ref

    def ref(self, manifest: Manifest) -> str:
        """Its pushed tag, or else its id."""
        return f"{self._report.repository}:{manifest.tag}" if self._report.repository else manifest.id[:12]

    def difference(self, changes: list[Change]) -> list[str | Table]:
        """Tables and sentences, as `diff` prints them."""
        return list(filter(None, difference_text(as_results.changes(changes))))

    def anchor(self, name: str, cell: str) -> str:
        """It stays the same from one report to the next, so that a link to a cell can be sent."""
        return f"cell-{slug(name)}-{cell}"

    @cached_property
    def holders(self) -> dict[Held, list[int]]:
        """For each version of each package: the environments that hold it, by their places in `records`."""
        holders: dict[Held, list[int]] = {}
        for index, record in enumerate(self.records):
            for held in everything_in(record.manifest.inventory):
                holders.setdefault(held, []).append(index)
        return dict(sorted(holders.items(), key=lambda entry: (entry[0].name, natural_order([entry[0].version]))))

    def approved_packages(self) -> list[tuple[Held, list[str]]]:
        """The Python packages of what is live or a rollback target, each with the REFs that hold it."""
        rows = []
        for held, indexes in self.holders.items():
            refs = [self.short(ref) for index in indexes for ref in self.records[index].channels]
            if refs and held.kind == "package":
                rows.append((held, sorted(refs)))
        return rows

    def search_index(self) -> dict[str, Any]:
        """Most packages are held by the same environments as many others, so each such group is written once."""
        groups: dict[tuple[int, ...], int] = {}
        packages = []
        for held, indexes in self.holders.items():
            group = groups.setdefault(tuple(indexes), len(groups))
            packages.append([held.kind, harmless(held.name), harmless(held.version), group])
        environments = []
        for record in self.records:
            channels = list(map(self.short, record.channels))
            environments.append({"id": record.manifest.id[:12], "cell": record.manifest.cell, "channels": channels})
        return {"environments": environments, "groups": list(groups), "packages": packages}
