"""Which changes cannot be applied without which others."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

# The changes that an environment has from BAD, by key. All else in it is GOOD's.
Selection = frozenset[str]


class Tie(NamedTuple):
    change: str
    needs: str


def both_ways(one: str, other: str) -> list[Tie]:
    return [Tie(one, other), Tie(other, one)]


def same_side(holder: str, needed: str, *, is_new: bool) -> Tie:
    """A new holder brings along what it needs. An old holder keeps what it needs from moving on alone."""
    return Tie(holder, needed) if is_new else Tie(needed, holder)


class Ties:
    """A selection is whole if it has all that its changes need. The search tries no others."""

    def __init__(self, changes: Sequence[str], ties: Iterable[Tie] = ()) -> None:
        self.everything = frozenset(changes)
        direct: dict[str, set[str]] = {change: set() for change in changes}
        for tie in ties:
            direct[tie.change].add(tie.needs)
        self._needs = {change: _reachable(change, direct) for change in changes}
        self._groups = list(dict.fromkeys(self._in_order(changes)))

    def _in_order(self, changes: Sequence[str]) -> Iterator[Selection]:
        for change in changes:
            # A change needs more than any change that it needs, unless the two move together.
            for needed in sorted(self._needs[change], key=lambda one: (len(self._needs[one]), one)):
                yield frozenset(other for other in self._needs[needed] if needed in self._needs[other])

    def groups(self, selection: Selection) -> list[Selection]:
        """Of changes that only move together. Each group comes after those that it needs."""
        return [group for group in self._groups if group <= selection]

    def with_needs(self, changes: Iterable[str]) -> Selection:
        return frozenset(needed for change in changes for needed in self._needs[change])

    def with_dependents(self, changes: Selection) -> Selection:
        return frozenset(change for change, needs in self._needs.items() if needs & changes)

    def removable(self, selection: Selection) -> list[Selection]:
        """The groups that nothing else in the selection needs."""
        return [group for group in self.groups(selection) if self.with_dependents(group) & selection == group]


def _reachable(start: str, direct: dict[str, set[str]]) -> Selection:
    found, unvisited = {start}, [start]
    while unvisited:
        new = direct[unvisited.pop()] - found
        found |= new
        unvisited += new
    return frozenset(found)
