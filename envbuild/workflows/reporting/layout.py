"""Sorts, groups and numbers a report's data for its templates."""

from collections import Counter
from functools import cached_property
from typing import Any

from envbuild.display.difference import difference_text
from envbuild.display.text import Table, harmless
from envbuild.model.cell import Cell, Reason
from envbuild.model.coverage import Coverage, DriverAndCard
from envbuild.model.difference import Change
from envbuild.model.holding import InventoryEntry, everything_in
from envbuild.model.manifest import Manifest
from envbuild.model.names import slug
from envbuild.workflows import as_results
from envbuild.workflows.reading.records import Record
from envbuild.workflows.reporting.cells import ReportedCell
from envbuild.workflows.reporting.gathering import Report
from envbuild.workflows.reporting.grid import Grid, grids_of, natural_order


def _known_issues(cell: Cell) -> list[Reason]:
    """A rejected cell cannot work anyway, and its known issues would only crowd the grid."""
    return [] if cell.verdict == "rejected" else cell.notes


def _by_name_and_version(package: InventoryEntry) -> tuple[str, list[list[str]]]:
    return package.name, natural_order([package.version])


class Layout:
    """The templates in templates/report call this class as `layout`."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self.by_id = {record.manifest.id: record for record in report.records}

    @cached_property
    def grids(self) -> list[Grid]:
        return grids_of(self._report.cells)

    @cached_property
    def verdicts(self) -> Counter[str]:
        return Counter(reported.cell.verdict for reported in self._report.cells)

    @cached_property
    def reasons(self) -> dict[Reason, int]:
        """Gives each reason a footnote number. The reasons for verdicts come first, and then the known issues."""
        reasons: list[Reason] = []
        known_issues: list[Reason] = []
        for reported in self._report.cells:
            reasons += reported.cell.reasons
            known_issues += _known_issues(reported.cell)
        distinct = dict.fromkeys(reasons + known_issues)
        return {reason: number for number, reason in enumerate(distinct, start=1)}

    def reason_numbers(self, reported: ReportedCell) -> str:
        reasons = [*reported.cell.reasons, *_known_issues(reported.cell)]
        numbers = sorted(self.reasons[reason] for reason in reasons)
        return ", ".join(map(str, numbers))

    @cached_property
    def records(self) -> list[Record]:
        """The live environments, then the rollback targets, then the rest. In each group, the newest comes first."""
        newest_first = reversed(self._report.records)
        return sorted(newest_first, key=lambda record: (not record.live_on, not record.channels))

    @cached_property
    def drivers_and_cards(self) -> list[DriverAndCard]:
        """The columns of the table of evidence."""
        columns: set[DriverAndCard] = set()
        for record in self.records:
            columns.update(coverage.where for coverage in record.coverage)
        return sorted(columns, key=natural_order)

    def coverage_row(self, record: Record) -> list[Coverage | None]:
        by_column = {coverage.where: coverage for coverage in record.coverage}
        return [by_column.get(column) for column in self.drivers_and_cards]

    def short(self, ref: str) -> str:
        """A channel's name without its repository, if the whole report is about that repository."""
        repository = self._report.repository
        return ref.removeprefix(f"{repository}:") if repository else ref

    def ref(self, manifest: Manifest) -> str:
        """A REF that a reader can use: the pushed tag in a repository, and otherwise the id."""
        repository = self._report.repository
        return f"{repository}:{manifest.tag}" if repository else manifest.id[:12]

    def difference(self, changes: list[Change]) -> list[str | Table]:
        """The tables and sentences that `diff` prints, without its blank lines."""
        return [part for part in difference_text(as_results.changes(changes)) if part]

    def anchor(self, name: str, cell: str) -> str:
        """A cell's anchor is the same in every report, so that a link to the cell keeps working."""
        return f"cell-{slug(name)}-{cell}"

    @cached_property
    def _records_by_package(self) -> dict[InventoryEntry, list[int]]:
        """For each version of each package, the indexes in `records` of the environments that have it."""
        indexes: dict[InventoryEntry, list[int]] = {}
        for index, record in enumerate(self.records):
            for package in everything_in(record.manifest.inventory):
                indexes.setdefault(package, []).append(index)
        return {package: indexes[package] for package in sorted(indexes, key=_by_name_and_version)}

    def approved_packages(self) -> list[tuple[InventoryEntry, list[str]]]:
        """The Python packages of the live releases and rollback targets, each with the REFs that have it."""
        rows = []
        for package, indexes in self._records_by_package.items():
            if package.kind != "package":
                continue
            refs = []
            for index in indexes:
                refs += self._short_refs(self.records[index])
            if refs:
                rows.append((package, sorted(refs)))
        return rows

    def search_index(self) -> dict[str, Any]:
        """The data for the page's package search.

        Many packages are in exactly the same environments. To keep the page small, each such group of environments is
        written once, and a package refers to it by number.
        """
        group_numbers: dict[tuple[int, ...], int] = {}
        packages = []
        for package, indexes in self._records_by_package.items():
            group_number = group_numbers.setdefault(tuple(indexes), len(group_numbers))
            packages.append([package.kind, harmless(package.name), harmless(package.version), group_number])
        environments = []
        for record in self.records:
            manifest = record.manifest
            environments.append({"id": manifest.id[:12], "cell": manifest.cell, "channels": self._short_refs(record)})
        return {"environments": environments, "groups": list(group_numbers), "packages": packages}

    def _short_refs(self, record: Record) -> list[str]:
        return [self.short(ref) for ref in record.channels]
