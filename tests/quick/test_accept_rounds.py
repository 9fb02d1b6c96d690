"""How many rounds `accept` runs, and in which order. The containers' answers are written out."""

import json
from types import SimpleNamespace

import pytest

from envbuild.checks.resident import Resident
from envbuild.checks.runner import CheckRun
from envbuild.checks.steps import StepResult
from envbuild.errors import BadInput
from envbuild.runners.runner import Access, DeviceAccess
from envbuild.workflows.accepting.groups import groups_for
from envbuild.workflows.accepting.options import AcceptOptions, validate_mounts
from envbuild.workflows.accepting.rounds import Rounds
from tests.rig.homes import add_environment, session_in


@pytest.fixture
def turns(tmp_path, monkeypatch):
    """Runs the rounds, and returns the group of each turn. `seconds(group, round)` gives a time, or None to fail."""

    def turns(seconds, **settings):
        session = session_in(tmp_path)
        manifest = session.ledger.manifest(add_environment(tmp_path, "a"))
        check_run = CheckRun(SimpleNamespace(), manifest, "image", DeviceAccess(Access()), tmp_path)
        options = AcceptOptions(run="train", **settings)
        numbers = {}
        order = []

        def ask(container, step):
            # In the first round, the groups take their turns in the order of their numbers.
            group = numbers.setdefault(container, len(numbers) + 1)
            order.append(group)
            time = seconds(group, order.count(group))
            if time is None:
                return StepResult("workload", exit_code=1)
            return StepResult("workload", stdout=json.dumps({"samples": 100, "seconds": time}))

        monkeypatch.setattr(Resident, "ask", ask)
        Rounds(session, check_run, check_run, None, options, tmp_path).measure(groups_for(manifest, manifest, options))
        return order

    return turns


def noisy(group, number):
    return 2 if group == 2 and number % 2 else 1


def test_the_old_and_the_new_environment_take_turns_at_going_first(turns):
    assert turns(lambda *_: 1, rounds=3) == [1, 2, 3, 4, 2, 1, 4, 3, 1, 2, 3, 4]


def test_noise_doubles_the_rounds_once_unless_their_number_was_given(turns):
    assert turns(lambda *_: 1).count(1) == 6
    assert turns(noisy).count(1) == 12
    assert turns(noisy, rounds=4).count(1) == 4


def test_a_failure_of_the_new_environment_ends_all_rounds(turns):
    assert turns(lambda group, number: None if (group, number) == (2, 2) else 1) == [1, 2, 3, 4, 2]


def test_a_failure_with_other_loader_settings_ends_only_that_group(turns):
    assert turns(lambda group, _: None if group == 3 else 1, rounds=3) == [1, 2, 3, 4, 2, 1, 4, 1, 2, 4]


@pytest.mark.parametrize("mount", ["/a", "a:/b", "/a:b", "/a:/b:z", "/a:/b:ro:rw"])
def test_a_mount_is_two_absolute_paths_and_perhaps_a_mode(mount):
    validate_mounts(["/a:/b", "/a:/b:ro", "/a:/b:rw"])
    with pytest.raises(BadInput, match="two absolute paths"):
        validate_mounts([mount])
