"""Which releases of an export a channel lacks, and when the two histories have diverged."""

import pytest

from envbuild.workflows.importing.histories import HistoryComparison
from tests.quick.test_history import history_of, releases_from

RELEASES = releases_from("a b c")


@pytest.mark.parametrize(
    ("count_here", "count_exported", "shared", "new"),
    [(0, 2, [], [1, 2]), (1, 3, [1], [2, 3]), (2, 2, [1, 2], []), (3, 1, [1], [])],
)
def test_either_history_may_continue_the_other(count_here, count_exported, shared, new):
    comparison = HistoryComparison(history_of(RELEASES[:count_here]), RELEASES[:count_exported])
    assert not comparison.has_diverged()
    assert comparison.is_identical() is (count_here == count_exported)
    assert [release.number for release in comparison.shared] == shared
    assert [release.number for release in comparison.new] == new


@pytest.mark.parametrize("steps_here", ["d", "a d", "d b c", "a b d c"])
def test_histories_that_differ_in_any_release_have_diverged(steps_here):
    assert HistoryComparison(history_of(releases_from(steps_here)), RELEASES).has_diverged()
