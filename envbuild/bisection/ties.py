"""Ties say which changes cannot be applied without which others."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

# The keys of the changes that an environment takes from BAD. Everything else in it is as in GOOD.
Selection = frozenset[str]


class Tie(NamedTuple):
    change: str
    needs: str


def both_ways(one: str, other: str) -> list[Tie]:
    return [Tie(one, other), Tie(other, one)]


def same_side(dependent: str, needed: str, *, is_new: bool) -> Tie:
    """Keeps one version of `dependent` together with the version of `needed` from the same end.

    If BAD's app needs BAD's lib (`is_new`), app cannot be upgraded without lib.
    If GOOD's app needs GOOD's lib, lib cannot be upgraded without app.
    """
    return Tie(dependent, needed) if is_new else Tie(needed, dependent)


class Ties:
    """The graph of all ties. The search only tries selections that have everything that their changes need."""

    def __init__(self, changes: Sequence[str], ties: Iterable[Tie] = ()) -> None:
        self.everything = frozenset(changes)
        direct: dict[str, set[str]] = {change: set() for change in changes}
        for tie in ties:
            direct[tie.change].add(tie.needs)
        # Everything that a change needs, directly or not. That includes the change itself.
        self._needs = {change: _reachable(change, direct) for change in changes}
        self._groups = list(dict.fromkeys(self._groups_in_order(changes)))

    def _groups_in_order(self, changes: Sequence[str]) -> Iterator[Selection]:
        for change in changes:
            # This sorts each change after those that it needs, since it needs all that they need.
            for needed in sorted(self._needs[change], key=lambda one: (len(self._needs[one]), one)):
                yield frozenset(other for other in self._needs[needed] if needed in self._needs[other])

    def groups(self, selection: Selection) -> list[Selection]:
        """Splits a selection into groups of changes that only move together. A group comes after those it needs."""
        return [group for group in self._groups if group <= selection]

    def with_needs(self, changes: Iterable[str]) -> Selection:
        selection: set[str] = set()
        for change in changes:
            selection |= self._needs[change]
        return frozenset(selection)

    def with_dependents(self, changes: Selection) -> Selection:
        return frozenset(change for change, needs in self._needs.items() if needs & changes)

    def removable(self, selection: Selection) -> list[Selection]:
        """Returns the groups that nothing else in the selection needs."""
        return [group for group in self.groups(selection) if self.with_dependents(group) & selection == group]


def _reachable(start: str, direct: dict[str, set[str]]) -> Selection:
    found = {start}
    unvisited = [start]
    while unvisited:
        new = direct[unvisited.pop()] - found
        found |= new
        unvisited += new
    return frozenset(found)
