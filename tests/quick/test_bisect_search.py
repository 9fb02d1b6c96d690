"""bisect's search, against made-up failures."""

import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envbuild.bisection.journal import Journal, Step
from envbuild.bisection.search import search
from envbuild.bisection.ties import Tie, Ties, both_ways
from envbuild.errors import BadInput

MANY = [f"p{number:02}" for number in range(32)]
FEW = list("abcdefgh")


class World:
    """An environment fails if it has all of any one cause."""

    def __init__(self, *causes, skips=lambda selection: False):
        self.causes, self.skips, self.steps = [set(cause) for cause in causes], skips, []

    def fails(self, selection):
        return any(cause <= selection for cause in self.causes)

    def __call__(self, selection, purpose):
        self.steps.append(selection)
        if self.skips(selection):
            return "skipped"
        return "failed" if self.fails(selection) else "passed"


def causes(answer):
    return ["".join(sorted(cause)) for cause in answer.causes]


@pytest.mark.parametrize("culprit", MANY)
def test_one_culprit_among_32_takes_ten_runs_with_both_ends_its_confirmation_and_the_pins(culprit):
    world = World([culprit])
    answer = search(Ties(MANY), world)
    assert (answer.verdict, answer.causes, answer.held_back) == ("found", [{culprit}], {culprit})
    assert world.steps[:2] == [set(), set(MANY)] and len(world.steps) <= 10
    assert world.steps.count({culprit}) >= 2
    assert answer.is_rest_tested and set(MANY) - {culprit} in world.steps


def test_two_changes_that_fail_only_jointly_need_one_held_back():
    answer = search(Ties(FEW), World("bg"))
    assert (causes(answer), answer.held_back) == (["bg"], {"g"})
    assert search(Ties(FEW), World("bg"), hard_to_hold=["g"]).held_back == {"b"}


def test_of_several_causes_the_smallest_is_first_and_all_are_held_back():
    answer = search(Ties(FEW), World("ab", "h"))
    assert (causes(answer), answer.held_back, answer.is_rest_tested) == (["h", "ab"], {"b", "h"}, True)


def test_a_change_that_two_causes_share_is_all_that_is_held_back():
    assert search(Ties(FEW), World("ac", "af")).held_back == {"a"}


def test_what_a_culprit_needs_is_in_the_answer_and_what_needs_it_is_held_back():
    ties = Ties(FEW, [Tie("c", "g"), *both_ways("a", "h")])
    for culprit, found, held in (("c", "cg", "c"), ("g", "g", "cg"), ("h", "ah", "ah")):
        answer = search(ties, World(culprit))
        assert (causes(answer), answer.held_back) == ([found], set(held))


def test_a_pair_that_must_match_and_does_not_say_so_is_not_blamed_for_another_failure():
    def run(selection, purpose):
        return "failed" if "f" in selection or ("a" in selection) != ("h" in selection) else "passed"

    answer = search(Ties(FEW), run)
    assert (causes(answer), answer.held_back) == (["f"], {"f"})


@pytest.mark.parametrize(("status", "verdict"), [("failed", "good-fails"), ("passed", "bad-passes")])
def test_a_wrong_end_stops_the_search(status, verdict):
    seen = []
    answer = search(Ties(FEW), lambda selection, purpose: seen.append(selection) or status)
    assert (answer.verdict, answer.causes) == (verdict, [])
    assert set(seen) <= {frozenset(), frozenset(FEW)}


@pytest.mark.parametrize("number", range(9))
def test_one_wrong_result_anywhere_never_gives_a_wrong_answer(number):
    for culprit in MANY:
        world = World([culprit])

        def run(selection, purpose, world=world):
            status = world(selection, purpose)
            return status if len(world.steps) != number + 1 else {"passed": "failed", "failed": "passed"}[status]

        answer = search(Ties(MANY), run)
        assert answer.verdict == "flaky" or answer.causes == [{culprit}]


@pytest.mark.parametrize(("changes", "most_guesses"), [(FEW[:3], 20), (MANY, 50)])
def test_a_coin_is_called_flaky(changes, most_guesses):
    coin, ties = random.Random(0), Ties(changes)
    verdicts = [search(ties, lambda *_: coin.choice(["passed", "failed"])).verdict for _ in range(1000)]
    assert verdicts.count("flaky") > 850 and verdicts.count("found") <= most_guesses


@pytest.mark.parametrize("count", [1, 2, 3, 8, 16, 32])
@pytest.mark.parametrize("only_with_culprit", [False, True])
def test_a_check_that_fails_every_other_time_is_flaky(count, only_with_culprit):
    for culprit in MANY[:count]:
        turns = itertools.cycle(["failed", "passed"])

        def run(selection, purpose, culprit=culprit, turns=turns):
            return "passed" if purpose == "good" or (only_with_culprit and culprit not in selection) else next(turns)

        assert search(Ties(MANY[:count]), run).verdict == "flaky"


def test_steps_that_cannot_run_are_gone_around():
    ties, skipped = Ties(MANY), 0
    for one, other in itertools.combinations(MANY[1::2], 2):
        world = World(["p20"], skips=lambda selection, pair=frozenset((one, other)): len(pair & selection) == 1)
        assert search(ties, world).causes == [{"p20"}]
        skipped += any(map(world.skips, world.steps))
    assert skipped > 50


@pytest.mark.parametrize("number", range(10))
def test_a_step_that_is_skipped_once_changes_nothing(number):
    world = World(["p20"], skips=lambda selection: len(world.steps) == number + 1)
    answer = search(Ties(MANY), world)
    assert (answer.causes, answer.is_rest_tested) == ([{"p20"}], True)


def test_changes_that_cannot_be_told_apart_are_suspects_and_no_answer():
    answer = search(Ties(FEW), World("c", skips=lambda selection: ("c" in selection) != ("d" in selection)))
    assert (answer.verdict, answer.causes, answer.suspects) == ("inconclusive", [], {"c", "d"})


def test_a_runner_that_has_stopped_running_ends_the_search():
    world = World(["p20"], skips=lambda selection: len(world.steps) > 3)
    answer = search(Ties(MANY), world)
    assert (answer.verdict, answer.suspects, len(world.steps)) == ("inconclusive", set(MANY[16:]), 13)


def test_pins_that_cannot_run_are_not_called_tested():
    answer = search(Ties(FEW), World("c", skips=lambda selection: selection == set(FEW) - {"c"}))
    assert (causes(answer), answer.is_rest_tested) == (["c"], False)


_some = st.sampled_from(FEW)


@settings(max_examples=100, deadline=None, database=None)
@given(st.lists(st.builds(Tie, _some, _some), max_size=8), st.lists(st.sets(_some, min_size=1), min_size=1, max_size=3))
def test_every_step_is_whole_every_cause_is_minimal_and_the_rest_passes(tied, real_causes):
    ties, world = Ties(FEW, tied), World(*real_causes)
    answer = search(ties, world)

    def is_whole(selection):
        return all(tie.needs in selection for tie in tied if tie.change in selection)

    assert all(map(is_whole, world.steps))
    assert answer.verdict == "found" and answer.is_rest_tested and not world.fails(set(FEW) - answer.held_back)
    for cause in answer.causes:
        parts = (set(part) for size in range(len(cause)) for part in itertools.combinations(cause, size))
        assert world.fails(cause) and not any(is_whole(part) and world.fails(part) for part in parts)


@pytest.mark.parametrize("stop_after", [1, 4, 9])
def test_a_resumed_search_runs_no_step_again(tmp_path, stop_after):
    whole, world = World("bg"), World("bg")

    def attempt(most_steps):
        journal = Journal(tmp_path, "key", restart=False)

        def run(selection, purpose):
            if step := journal.resume(selection, purpose):
                return step.result
            if len(world.steps) == most_steps:
                raise KeyboardInterrupt
            result = world(selection, purpose)
            journal.add(Step(purpose=purpose, changes=sorted(selection), result=result, detail="", seconds=0))
            return result

        return search(Ties(FEW), run)

    with pytest.raises(KeyboardInterrupt):
        attempt(stop_after)
    assert attempt(None) == search(Ties(FEW), whole)
    assert world.steps == whole.steps


def test_a_journal_forgets_skips_and_a_damaged_one_says_what_to_do(tmp_path):
    journal = Journal(tmp_path, "key", restart=False)
    journal.add(Step(purpose="search", changes=["a"], result="skipped", detail="", seconds=0))
    journal.add(Step(purpose="search", changes=["b"], result="failed", detail="", seconds=0))
    resumed = Journal(tmp_path, "key", restart=False)
    assert resumed.resume(frozenset("a"), "search") is None and resumed.resume(frozenset("b"), "search").resumed
    assert Journal(tmp_path, "key", restart=True).resume(frozenset("b"), "search") is None

    (tmp_path / "bisect/key.json").write_text("{")
    with pytest.raises(BadInput) as refusal:
        Journal(tmp_path, "key", restart=False)
    assert "--restart" in refusal.value.hint
    assert Journal(tmp_path, "key", restart=True).entries.steps == []
