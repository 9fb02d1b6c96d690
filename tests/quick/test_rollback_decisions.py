"""What `promote` and `rollback` make of a channel's history and its tag. The channel is kept in memory."""

from types import SimpleNamespace

import pytest

from envbuild.errors import Refused
from envbuild.model.release import next_release
from envbuild.workflows.releasing.gating import is_exempt_from_gate
from envbuild.workflows.releasing.hand_moves import tag_was_moved_by_hand
from envbuild.workflows.releasing.past_rollbacks import last_rollback_from
from envbuild.workflows.rollback import rollback_target
from tests.quick.test_history import history_of, releases_from


def manifest(letter):
    """The environment `a` has the image `a`."""
    return SimpleNamespace(id=letter * 64, content=SimpleNamespace(id=letter))


class ChannelInMemory:
    def __init__(self, tagged):
        self._tagged = tagged
        self.warnings = []
        self.session = SimpleNamespace(progress=SimpleNamespace(warn=self.warnings.append))

    def __str__(self):
        return "train:prod"

    def tagged_since(self, _live):
        return self._tagged

    def manifest(self, manifest_id):
        return manifest(manifest_id[0])


def target_of(steps, channel):
    history = history_of(releases_from(steps))
    return rollback_target(channel, history, history.live, channel.manifest(history.live.manifest))


@pytest.mark.parametrize(
    ("steps", "tagged", "number"),
    [
        ("a b c", "c", 2),
        ("a b c <", "b", 1),
        ("a b < c", "c", 3),
        ("a b c", None, 2),
    ],
)
def test_a_rollback_goes_to_the_parent_if_the_tag_is_on_the_live_release_or_missing(steps, tagged, number):
    channel = ChannelInMemory(tagged)
    target = target_of(steps, channel)
    assert target.release.number == number
    assert not target.replaces_foreign_image
    assert channel.warnings == []


@pytest.mark.parametrize(("tagged", "number"), [("b", 2), ("a", 1)])
def test_a_tag_that_was_put_back_by_hand_stays_on_that_release(tagged, number):
    channel = ChannelInMemory(tagged)
    target = target_of("a b c", channel)
    assert target.release.number == number
    assert not target.replaces_foreign_image
    assert channel.warnings == [f"train:prod was put back on release {number} by hand. That counts as a rollback."]


@pytest.mark.parametrize(
    ("steps", "tagged", "live_number"),
    [
        ("a b c", "f", 3),
        ("a", "f", 1),
        # The environment c was rolled back, so a tag on it is not a step back.
        ("a b c <", "c", 4),
    ],
)
def test_from_a_foreign_image_a_rollback_goes_to_the_live_release(steps, tagged, live_number):
    target = target_of(steps, ChannelInMemory(tagged))
    assert target.release.number == live_number
    assert target.replaces_foreign_image


@pytest.mark.parametrize(("steps", "tagged"), [("a", "a"), ("a", None), ("a b <", "a")])
def test_there_is_no_rollback_from_the_first_environment(steps, tagged):
    with pytest.raises(Refused, match="nothing to go back to"):
        target_of(steps, ChannelInMemory(tagged))


@pytest.mark.parametrize(("tagged", "was_moved"), [("a", False), ("b", False), (None, False), ("f", True)])
def test_a_tag_was_moved_by_hand_if_it_names_an_image_that_is_not_expected(tagged, was_moved):
    assert tag_was_moved_by_hand(tagged, [manifest("a"), None, manifest("b")]) is was_moved


@pytest.mark.parametrize(
    ("steps", "number"),
    [
        ("a b", None),
        ("a b c", None),
        ("a b <", 3),
        ("a b < b <", 5),
        ("a b c <", None),
        # The second rollback only repeats the first, as it does to add a signature.
        ("a b c < <2", None),
    ],
)
def test_the_last_rollback_from_an_environment_is_found(steps, number):
    rollback = last_rollback_from("b" * 64, history_of(releases_from(steps)))
    assert (rollback.number if rollback else None) == number


@pytest.mark.parametrize(
    ("action", "forced", "is_exempt"),
    [("promote", False, False), ("promote", True, True), ("rollback", False, True), ("adopt", False, True)],
)
def test_only_a_promotion_that_was_not_forced_has_to_pass_the_gate_again(action, forced, is_exempt):
    assert is_exempt_from_gate(next_release(None, action, "a" * 64, "user", forced=forced)) is is_exempt
