"""The search: which selections of changes to run, and what their results prove. It knows nothing of images."""

import math
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from envbuild.bisection.ties import Selection, Ties

StepStatus = Literal["passed", "failed", "skipped"]
Purpose = Literal["good", "bad", "search", "pins", "confirm"]
Verdict = Literal["found", "flaky", "good-fails", "bad-passes", "inconclusive"]
Run = Callable[[Selection, Purpose], StepStatus]

_NOTHING: Selection = frozenset()
# An end that surprises runs this often in all, to tell a wrong end from a flaky check.
_RUNS_OF_A_WRONG_END = 5
_TRIES_OF_A_SKIPPED_STEP = 2
# After so many, the trouble is not one environment's.
_MOST_SKIPS_IN_A_ROW = 10
_SHARES_AFTER_A_SKIP = (1 / 2, 1 / 2, 1 / 2, 1 / 4, 1 / 4, 1 / 8)
_CONFIRMATIONS = 3
# One plain culprit gets all its confirmations only while the search has taken fewer runs than this.
_SHORT_SEARCH = 10


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    # Each fails, and passes if any change is taken out. The smallest is first.
    causes: list[Selection] = field(default_factory=list)
    # What has to stay as in GOOD for all other changes to pass, and whether that was seen.
    held_back: Selection = _NOTHING
    is_rest_tested: bool = False
    # With no cause: the selection that gave two results, or the changes that could not be told apart.
    suspects: Selection = _NOTHING


class _NoAnswer(Exception):
    def __init__(self, verdict: Verdict, suspects: Selection = _NOTHING) -> None:
        self.answer = Answer(verdict, suspects=suspects)


def search(ties: Ties, run: Run, hard_to_hold: Collection[str] = ()) -> Answer:
    """Equal results lead to equal steps, so a search is resumed by giving it its earlier results again.

    Where two changes fail only jointly, one of `hard_to_hold` is the last to be held back.
    """
    try:
        return _Search(ties, run, hard_to_hold).answer()
    except _NoAnswer as stop:
        return stop.answer


class _Search:
    def __init__(self, ties: Ties, run: Run, hard_to_hold: Collection[str]) -> None:
        self._ties, self._run_step, self._hard_to_hold = ties, run, hard_to_hold
        self._all = ties.everything
        self._results: dict[Selection, list[StepStatus]] = {}
        self._skips_in_a_row = 0
        # In the order of their runs, without the skipped ones.
        self._ran: list[Selection] = []
        # What is known to hold a cause, should the search have to stop.
        self._suspects = self._all

    def answer(self) -> Answer:
        self._confirm_end(_NOTHING, "good", "passed", "good-fails")
        self._confirm_end(self._all, "bad", "failed", "bad-passes")
        causes, held = self._all_causes()
        if len(causes) > 1 or self._known(self._all - held) != "passed":
            held = self._least_to_hold(causes, held)
        # Another cause was the doing of a mix: BAD passes with all of its changes left in.
        causes = sorted((cause for cause in causes if cause & held), key=len)
        self._confirm(causes, self._all - held)
        return Answer("found", causes, held, self._known(self._all - held) == "passed")

    # Running.

    def _run(self, selection: Selection, purpose: Purpose) -> StepStatus:
        earlier = self._known(selection)
        status = self._run_step(selection, purpose)
        self._results.setdefault(selection, []).append(status)
        if status == "skipped":
            self._skips_in_a_row += 1
        else:
            self._skips_in_a_row = 0
            self._ran.append(selection)
        if self._skips_in_a_row >= _MOST_SKIPS_IN_A_ROW:
            raise _NoAnswer("inconclusive", self._suspects)
        if earlier and status not in (earlier, "skipped"):
            raise _NoAnswer("flaky", selection)
        return status

    def _known(self, selection: Selection) -> StepStatus | None:
        return next((status for status in self._results.get(selection, ()) if status != "skipped"), None)

    def _skips(self, selection: Selection) -> int:
        return self._results.get(selection, []).count("skipped")

    def _result(
        self, selection: Selection, purpose: Purpose, tries: int = _TRIES_OF_A_SKIPPED_STEP
    ) -> StepStatus | None:
        """It runs only if its result is not known. None if it cannot run."""
        while not self._known(selection) and self._skips(selection) < tries:
            self._run(selection, purpose)
        return self._known(selection)

    def _fails(self, selection: Selection) -> bool:
        """For a step that no other can stand in for."""
        status = self._result(selection, "search")
        if not status:
            raise _NoAnswer("inconclusive", self._suspects)
        return status == "failed"

    def _repeat(self, selection: Selection, purpose: Purpose, is_enough: Callable[[], bool]) -> bool:
        """False if skips got in the way."""
        most_skips = self._skips(selection) + _TRIES_OF_A_SKIPPED_STEP
        while not is_enough():
            if self._skips(selection) >= most_skips:
                return False
            self._run(selection, purpose)
        return True

    def _confirm_end(self, end: Selection, purpose: Purpose, expected: StepStatus, otherwise: Verdict) -> None:
        status = self._result(end, purpose)
        if not status:
            raise _NoAnswer("inconclusive")
        if status != expected:
            self._repeat(end, purpose, lambda: self._ran.count(end) >= _RUNS_OF_A_WRONG_END)
            raise _NoAnswer(otherwise)

    # One cause.

    def _cause_in(self, failing: Selection) -> Selection:
        """A part of it that fails, and that passes with any one group taken out."""
        while True:
            cause = self._suspects = self._failing_part(failing)
            # A change that was needed beside the others may not be needed beside these few.
            smaller = (cause - group for group in self._ties.removable(cause))
            still_failing = next(filter(self._fails, smaller), None)
            if still_failing is None:
                break
            failing = still_failing
        # Twice in a row, since a check that fails every other time would keep in step with runs that take turns.
        if not self._repeat(cause, "confirm", lambda: self._ran[-2:] == [cause, cause]):
            raise _NoAnswer("inconclusive", cause)
        return cause

    def _failing_part(self, failing: Selection) -> Selection:
        """Finds a change that tips it. If that passes alone, the next search has it in, and finds its partner."""
        part = _NOTHING
        while True:
            passing, failing = self._narrow(part, failing)
            part = self._suspects = self._ties.with_needs(part | (failing - passing))
            if self._fails(part):
                return part

    def _narrow(self, passing: Selection, failing: Selection) -> tuple[Selection, Selection]:
        """Brings the two together until one group is all that differs."""
        while len(self._ties.groups(failing - passing)) > 1:
            self._suspects = failing - passing
            middle = self._runnable_between(passing, failing)
            if self._known(middle) == "failed":
                failing = middle
            else:
                passing = middle
        return passing, failing

    def _runnable_between(self, passing: Selection, failing: Selection) -> Selection:
        for tries in range(1, _TRIES_OF_A_SKIPPED_STEP + 1):
            for middle in self._between(passing, failing):
                if middle != failing and self._result(middle, "search", tries):
                    return middle
        raise _NoAnswer("inconclusive", self._suspects)

    def _between(self, passing: Selection, failing: Selection) -> Iterator[Selection]:
        """The first half. If that cannot run, other halves, and then ever smaller parts, which less can go wrong in."""
        groups = self._ties.groups(failing - passing)
        yield passing.union(*groups[: len(groups) // 2])
        # With a fixed seed, a resumed search makes the same choices.
        chooser = random.Random(0)
        for share in _SHARES_AFTER_A_SKIP:
            yield self._ties.with_needs(passing.union(*chooser.sample(groups, math.ceil(len(groups) * share))))
        for group in groups:
            yield self._ties.with_needs(passing | group)

    # Every cause, and what to hold back.

    def _all_causes(self) -> tuple[list[Selection], Selection]:
        """As long as the rest fails, it holds another cause."""
        causes: list[Selection] = []
        held = _NOTHING
        while self._result(self._all - held, "pins") == "failed":
            causes.append(self._cause_in(self._all - held))
            held |= self._ways_to_hold(causes[-1])[0]
        return causes, held

    def _ways_to_hold(self, cause: Selection) -> list[Selection]:
        """The best is first. To hold a change back is to hold back all that needs it."""
        ways = map(self._ties.with_dependents, reversed(self._ties.removable(cause)))
        return sorted(ways, key=lambda held: (not held.isdisjoint(self._hard_to_hold), len(held)))

    def _least_to_hold(self, causes: Sequence[Selection], held: Selection) -> Selection:
        for way in (way for cause in reversed(causes) for way in self._ways_to_hold(cause)):
            if self._result(self._all - way, "pins") == "passed":
                return way
        ways = [self._ways_to_hold(cause)[0] for cause in causes]
        for way in list(ways):
            others = [other for other in ways if other is not way]
            if self._result(self._all.difference(*others), "pins") == "passed":
                ways, held = others, _NOTHING.union(*others)
        return held

    # Confirming.

    def _confirm(self, causes: Sequence[Selection], rest: Selection) -> None:
        """Runs again what the answer stands on. A result that changes ends the search as flaky."""
        self._suspects = causes[0]
        passing = rest if self._known(rest) == "passed" else _NOTHING
        doubtful = self._doubtful(causes)

        def is_confirmed(selection: Selection) -> bool:
            is_long = len(self._ran) >= _SHORT_SEARCH
            return self._ran.count(selection) >= _CONFIRMATIONS or (is_long and not doubtful)

        for selection in (passing, *causes, *doubtful):
            self._repeat(selection, "confirm", partial(is_confirmed, selection))

    def _doubtful(self, causes: Sequence[Selection]) -> list[Selection]:
        """A check that fails now and then looks like a joint failure, like several causes, or like a cure."""
        doubtful = list(causes[1:])
        for cause in causes:
            groups = self._ties.removable(cause)
            if len(groups) > 1:
                doubtful += (cause - group for group in groups)
            doubtful += (one for one in self._results if one > cause and self._known(one) == "passed")
        return doubtful
