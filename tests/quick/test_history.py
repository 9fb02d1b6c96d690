"""Where a rollback goes, and which histories are refused as damaged. Releases are kept in a list."""

import pytest

from envbuild.errors import Refused
from envbuild.model.history import History
from envbuild.model.release import next_release, rollback_release


def history_of(releases, loaded=None):
    """The last release is live. Each number that is fetched is added to `loaded`."""
    stored = {release.number: release for release in releases}

    def load(number, _id):
        if loaded is not None:
            loaded.append(number)
        return stored.get(number)

    return History("train:prod", releases[-1] if releases else None, load)


def releases_from(steps):
    """`a` promotes the environment a, `+a` adopts it, `<` rolls back, and `<2` rolls back to release 2."""
    releases = []
    for step in steps.split():
        history = history_of(releases)
        if step == "<":
            release = rollback_release(history.live, history.parent_of(history.live), "user")
        elif step.startswith("<"):
            release = rollback_release(history.live, history.release(int(step[1:])), "user")
        else:
            action = "adopt" if step.startswith("+") else "promote"
            release = next_release(history.live, action, step[-1] * 64, "user")
        releases.append(release)
    return releases


def lineage(releases):
    return " ".join(release.manifest[0] for release in history_of(releases).lineage())


@pytest.mark.parametrize(
    ("steps", "live_then_each_rollback"),
    [
        ("", ""),
        ("a", "a"),
        ("a b c", "c b a"),
        ("a b c <", "b a"),
        ("a b c < <", "a"),
        ("a b < c", "c a"),
        ("a b c <1", "a"),
        ("a b c < < <3", "c b a"),
        ("a b c < d <4", "b a"),
        ("a b +c", "c b a"),
    ],
)
def test_each_rollback_goes_one_environment_further_back(steps, live_then_each_rollback):
    assert lineage(releases_from(steps)) == live_then_each_rollback


def test_a_release_whose_tag_never_moved_is_not_restored():
    # c was recorded, but the next command found b still under the tag.
    assert lineage(releases_from("a b c +b")) == "b a"
    assert lineage(releases_from("a b +a")) == "a"
    assert lineage(releases_from("a b c b")) == "b c b a"


def test_numbers_outside_the_history_give_no_release():
    history = history_of(releases_from("a b"))
    assert [history.release(number) for number in (-1, 0, 3)] == [None, None, None]
    assert history_of([]).release(1) is None


def test_a_rollback_loads_only_recent_releases_and_each_only_once():
    loaded = []
    history = history_of(releases_from("a b c d e"), loaded)
    assert history.parent_of(history.live).number == 4
    assert loaded == [4]
    assert [release.number for release in history.newest_first()] == [5, 4, 3, 2, 1]
    assert loaded == [4, 3, 2, 1]


def damage_in(releases):
    with pytest.raises(Refused) as caught:
        list(history_of(releases).newest_first())
    assert caught.value.code == "damaged-history"
    return caught.value.message


def test_a_missing_release_is_damage_but_does_not_stop_a_rollback_after_it():
    releases = releases_from("a b c")[1:]
    assert "release 1 is missing" in damage_in(releases)
    assert history_of(releases).parent_of(releases[-1]) == releases[0]


@pytest.mark.parametrize("change", [{"manifest": "f" * 64}, {"user": "other"}, {"forced": True}])
def test_an_altered_release_is_damage(change):
    first, second, third = releases_from("a b c")
    assert "release 2 is not the one that 3 followed" in damage_in([first, second.model_copy(update=change), third])


@pytest.mark.parametrize(
    ("steps", "parent"),
    [("a b c", 1), ("a b c", None), ("a b c", 3), ("a b c", 9), ("a b c <", 2), ("a b c <", 3), ("a b c <", None)],
)
def test_a_live_release_with_a_wrong_parent_is_damage(steps, parent):
    *earlier, live = releases_from(steps)
    altered = live.model_copy(update={"parent": parent})
    assert "names a parent that it cannot have" in damage_in([*earlier, altered])
    with pytest.raises(Refused):
        history_of([*earlier, altered]).parent_of(altered)


def test_a_release_is_of_format_2_only_if_it_uses_a_newer_field():
    [plain] = releases_from("a")
    assert (plain.format, plain.approved("", []).id) == (1, plain.id)
    assert not {"despite", "approver", "drivers"} & plain.as_json().keys()
    assert plain.approved("", ["3.3.5"]).format == 2
    assert next_release(plain, "promote", "b" * 64, "user", despite=["gpu1"]).format == 2
