"""Chooses which selections of changes to run, and decides what their results prove. It knows nothing of images.

1. Check that GOOD passes and BAD fails.
2. Find a cause: a smallest selection that fails. Hold it back, and repeat until the remaining changes pass.
3. Run the important selections again, to rule out a flaky check.
"""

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
# If GOOD fails or BAD passes, it runs this many times in all, to tell a wrong end from a flaky check.
_RUNS_OF_A_WRONG_END = 5
_TRIES_OF_A_SKIPPED_STEP = 2
# After this many skipped steps in a row, the problem is with the runner and not with one environment.
_MAX_SKIPS_IN_A_ROW = 10
# If the first half of the changes cannot run, random parts of these sizes are tried.
_SHARES_AFTER_A_SKIP = (1 / 2, 1 / 2, 1 / 2, 1 / 4, 1 / 4, 1 / 8)
_CONFIRMATIONS = 3
# If nothing hints at a flaky check, confirming stops once the search has taken this many runs.
_SHORT_SEARCH = 10


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    # Each cause fails, and passes if any of its changes is taken out. The smallest is first.
    causes: list[Selection] = field(default_factory=list)
    # These changes must stay as in GOOD for all others to pass.
    held_back: Selection = _NOTHING
    # This is true if BAD without `held_back` was run, and passed.
    is_rest_tested: bool = False
    # If there is no cause, this is the selection that gave two results, or the changes that could not be told apart.
    suspects: Selection = _NOTHING


class _NoAnswer(Exception):
    def __init__(self, verdict: Verdict, suspects: Selection = _NOTHING) -> None:
        self.answer = Answer(verdict, suspects=suspects)


def search(ties: Ties, run: Run, hard_to_hold: Collection[str] = ()) -> Answer:
    """Searches for the causes of the failure, and calls `run` for each step.

    The same results always lead to the same steps, so a search is resumed by giving it its earlier results again.
    If two changes fail only together, it prefers to hold back the one that is not in `hard_to_hold`.
    """
    try:
        return _Search(ties, run, hard_to_hold).answer()
    except _NoAnswer as stop:
        return stop.answer


class _Search:
    def __init__(self, ties: Ties, run: Run, hard_to_hold: Collection[str]) -> None:
        self._ties = ties
        self._run_step = run
        self._hard_to_hold = hard_to_hold
        self._all = ties.everything
        self._results: dict[Selection, list[StepStatus]] = {}
        self._skips_in_a_row = 0
        # The selection of each run that was not skipped, in order.
        self._ran: list[Selection] = []
        # These changes are known to contain a cause. They are reported if the search has to stop.
        self._suspects = self._all

    def answer(self) -> Answer:
        self._confirm_end(_NOTHING, "good", expected="passed", otherwise="good-fails")
        self._confirm_end(self._all, "bad", expected="failed", otherwise="bad-passes")
        causes, held_back = self._all_causes()
        if len(causes) > 1 or self._known(self._all - held_back) != "passed":
            held_back = self._least_to_hold_back(causes, held_back)
        # A cause with no change held back fails only in a trial. It is not why BAD fails.
        causes = sorted((cause for cause in causes if cause & held_back), key=len)
        self._confirm(causes, self._all - held_back)
        is_rest_tested = self._known(self._all - held_back) == "passed"
        return Answer("found", causes, held_back=held_back, is_rest_tested=is_rest_tested)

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
        if self._skips_in_a_row >= _MAX_SKIPS_IN_A_ROW:
            raise _NoAnswer("inconclusive", self._suspects)
        if earlier and status not in (earlier, "skipped"):
            raise _NoAnswer("flaky", selection)
        return status

    def _known(self, selection: Selection) -> StepStatus | None:
        for status in self._results.get(selection, ()):
            if status != "skipped":
                return status
        return None

    def _skips(self, selection: Selection) -> int:
        return self._results.get(selection, []).count("skipped")

    def _result(
        self, selection: Selection, purpose: Purpose, tries: int = _TRIES_OF_A_SKIPPED_STEP
    ) -> StepStatus | None:
        """Runs the selection, unless its result is known. Returns None if it was skipped `tries` times."""
        while not self._known(selection) and self._skips(selection) < tries:
            self._run(selection, purpose)
        return self._known(selection)

    def _fails(self, selection: Selection) -> bool:
        """No other step can replace this one, so the search ends if it cannot run."""
        status = self._result(selection, "search")
        if not status:
            raise _NoAnswer("inconclusive", self._suspects)
        return status == "failed"

    def _repeat(self, selection: Selection, purpose: Purpose, is_enough: Callable[[], bool]) -> bool:
        """Runs the selection until `is_enough`. Returns False if too many of those runs were skipped."""
        max_skips = self._skips(selection) + _TRIES_OF_A_SKIPPED_STEP
        while not is_enough():
            if self._skips(selection) >= max_skips:
                return False
            self._run(selection, purpose)
        return True

    def _confirm_end(self, end: Selection, purpose: Purpose, *, expected: StepStatus, otherwise: Verdict) -> None:
        status = self._result(end, purpose)
        if not status:
            raise _NoAnswer("inconclusive")
        if status != expected:
            self._repeat(end, purpose, lambda: self._ran.count(end) >= _RUNS_OF_A_WRONG_END)
            raise _NoAnswer(otherwise)

    # One cause.

    def _cause_in(self, failing: Selection) -> Selection:
        """Returns a part of `failing` that fails, and that passes if any one group is taken out."""
        while True:
            cause = self._failing_part(failing)
            self._suspects = cause
            smaller = self._smaller_failure(cause)
            if smaller is None:
                break
            failing = smaller
        # The cause must fail twice in a row. Otherwise a check that fails every second time could look like a cause.
        if not self._repeat(cause, "confirm", lambda: self._ran[-2:] == [cause, cause]):
            raise _NoAnswer("inconclusive", cause)
        return cause

    def _smaller_failure(self, cause: Selection) -> Selection | None:
        """A change that was needed for the failure among many changes may not be needed among these few."""
        for group in self._ties.removable(cause):
            if self._fails(cause - group):
                return cause - group
        return None

    def _failing_part(self, failing: Selection) -> Selection:
        """Finds a change that turns a pass into a failure.

        If that change passes alone, it fails only with a partner. The next round keeps it in, and finds the partner.
        """
        part = _NOTHING
        while True:
            passing, failing = self._narrow(part, failing)
            part = self._ties.with_needs(part | (failing - passing))
            self._suspects = part
            if self._fails(part):
                return part

    def _narrow(self, passing: Selection, failing: Selection) -> tuple[Selection, Selection]:
        """Bisects until the passing and the failing selection differ in only one group."""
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
        """Yields the selections to try: the first half, other halves, then smaller parts, which are likelier to run."""
        groups = self._ties.groups(failing - passing)
        yield passing.union(*groups[: len(groups) // 2])
        # With a fixed seed, a resumed search makes the same choices.
        chooser = random.Random(0)
        for share in _SHARES_AFTER_A_SKIP:
            chosen = chooser.sample(groups, math.ceil(len(groups) * share))
            yield self._ties.with_needs(passing.union(*chosen))
        for group in groups:
            yield self._ties.with_needs(passing | group)

    # Every cause, and what to hold back.

    def _all_causes(self) -> tuple[list[Selection], Selection]:
        """Returns the causes, and the changes to hold back. While the rest still fails, it has another cause."""
        causes: list[Selection] = []
        held_back = _NOTHING
        while self._result(self._all - held_back, "pins") == "failed":
            causes.append(self._cause_in(self._all - held_back))
            held_back |= self._remedies(causes[-1])[0]
        return causes, held_back

    def _remedies(self, cause: Selection) -> list[Selection]:
        """Returns the selections that break up the cause if they are held back. The best is first."""

        def cost(remedy: Selection) -> tuple[bool, int]:
            is_hard = not remedy.isdisjoint(self._hard_to_hold)
            return is_hard, len(remedy)

        # Holding a change back also holds back every change that needs it.
        remedies = [self._ties.with_dependents(group) for group in reversed(self._ties.removable(cause))]
        return sorted(remedies, key=cost)

    def _least_to_hold_back(self, causes: Sequence[Selection], held_back: Selection) -> Selection:
        # One remedy may be enough for all causes.
        for cause in reversed(causes):
            for remedy in self._remedies(cause):
                if self._result(self._all - remedy, "pins") == "passed":
                    return remedy
        # Otherwise each cause gets its best remedy, and those that are not needed are dropped one by one.
        remedies = [self._remedies(cause)[0] for cause in causes]
        for remedy in list(remedies):
            others = [other for other in remedies if other is not remedy]
            if self._result(self._all.difference(*others), "pins") == "passed":
                remedies = others
                held_back = _NOTHING.union(*others)
        return held_back

    # Confirming.

    def _confirm(self, causes: Sequence[Selection], rest: Selection) -> None:
        """Repeats the runs that the answer depends on. A result that changes ends the search as flaky."""
        self._suspects = causes[0]
        passing = rest if self._known(rest) == "passed" else _NOTHING
        doubtful = self._doubtful(causes)

        def is_confirmed(selection: Selection) -> bool:
            is_long = len(self._ran) >= _SHORT_SEARCH
            return self._ran.count(selection) >= _CONFIRMATIONS or (is_long and not doubtful)

        for selection in (passing, *causes, *doubtful):
            self._repeat(selection, "confirm", partial(is_confirmed, selection))

    def _doubtful(self, causes: Sequence[Selection]) -> list[Selection]:
        """Returns the selections whose results a flaky check could explain."""
        # A second cause may be a failure by chance.
        doubtful = list(causes[1:])
        for cause in causes:
            groups = self._ties.removable(cause)
            if len(groups) > 1:
                # Changes that seem to fail only together may each have passed by chance.
                doubtful += (cause - group for group in groups)
            # A selection that has the whole cause may also have passed by chance.
            doubtful += (one for one in self._results if one > cause and self._known(one) == "passed")
        return doubtful
