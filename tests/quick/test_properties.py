"""Laws that must hold for any input. Seeded, so that a run can be repeated."""

import itertools
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from packaging.version import Version

from envbuild.buildkit import templating
from envbuild.documents.yaml_tree import parse_tree
from envbuild.errors import InvalidFile
from envbuild.home.ledger import Ledger
from envbuild.model import release, versions
from envbuild.model.names import ImageName, cell_name, id_in_tag, permanent_tag

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

AWKWARD = st.text("ab \"'\\$`(){}#<>|&;%-[]:,中\t")
SCALARS = st.text("ab01.:-#'\" 中", min_size=1)
TREES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(SCALARS, inner), max_leaves=8)
PEP_440 = st.from_regex(r"[0-9]{1,2}\.[0-9]{1,2}\.[0-9]((a|b|rc)[1-3]|\.post[1-3])?", fullmatch=True)
ANY_VERSION = st.from_regex(r"[0-9](\.([0-9]|RC[12]|alpha00[12]|post1|T10)){1,3}", fullmatch=True)


@given(st.dictionaries(SCALARS, TREES), st.booleans())
def test_the_reader_gives_back_the_text_that_was_written(tree, flow):
    root, problems = parse_tree(yaml.safe_dump(tree, allow_unicode=True, default_flow_style=flow), "f")
    assert (root.plain(), problems) == (tree, [])


def test_a_quoted_value_may_continue_on_a_line_that_looks_like_a_comment():
    root, _ = parse_tree("a: 'see ticket\n  #12'\n\t# tab\n\u3000# wide, and \x1b[0m pasted\nb: c", "f")
    assert root.plain() == {"a": "see ticket #12", "b": "c"}


@given(st.text("a: -[]{}&*!|>'\"#\n\t，：<?%\x01"))
def test_the_reader_fails_only_with_a_line(text):
    lines = [1]
    try:
        parse_tree(text, "f")
    except InvalidFile as error:
        lines = [problem.line for problem in error.problems]
    assert all(1 <= line <= text.count("\n") + 1 for line in lines)


@given(PEP_440, PEP_440)
def test_order_agrees_with_pep_440(one, other):
    assert versions.compare(one, other) == (Version(one) > Version(other)) - (Version(one) < Version(other))


@given(st.lists(ANY_VERSION, min_size=3, max_size=3))
def test_order_is_total(three):
    for one, two, last in itertools.permutations(three):
        assert versions.compare(one, two) == -versions.compare(two, one)
        if versions.compare(one, two) <= 0 and versions.compare(two, last) <= 0:
            assert versions.compare(one, last) <= 0
        assert versions.matches(one, f"<{two}") != versions.matches(one, f">={two}")


@pytest.mark.parametrize(
    "ascending",
    [
        "7.0.T10 8.0.RC3 8.0.0 8.1.RC1.alpha002 8.1.RC1.beta1 8.1.rc1 8.2.RC1 8.5.0.alpha001 8.5.0 9.0.0-beta.2 9.0.0",
        "23.0.2.1 24.1.rc2.2 24.1.RC3 24.1.0 25.0.rc1 25.0.rc1.1 25.2.0 25.7.rc1.6 25.7.rc1.10",
        "2.9 2.11 2.11.0.post1 2.11.0.post2 2.11.1 rc3.1.0 3.3.5-server 5.2 5.20",
    ],
)
def test_vendors_versions_are_in_order(ascending):
    assert {versions.compare(*pair) for pair in itertools.combinations(ascending.split(), 2)} == {-1}


@pytest.mark.parametrize(
    ("value", "selector", "expected"),
    [
        ("2.11.0.post1+musa5.2.0", "2.11", True),
        ("5.20", "5.2", False),
        ("2.11.0.post2", "2.11.0.post1", False),
        ("2.7.1.post2", "==2.7.1", False),
        ("5.2.1", "<=5.2", True),
        ("8.3.RC1", ">=8.3", True),
        ("910b", "910", False),
        ("S5000", ">=5", False),
    ],
)
def test_a_bare_version_matches_by_components(value, selector, expected):
    assert versions.matches(value, selector) is expected


@given(
    st.dictionaries(
        st.from_regex(r"[a-z][a-z_]{0,20}", fullmatch=True), st.from_regex(r"[0-9][0-9A-Z.+_-]{0,40}", fullmatch=True)
    )
)
def test_every_cell_has_one_name_and_a_valid_tag(axes):
    name = cell_name(axes)
    assert name == cell_name(dict(reversed(axes.items())))
    assert id_in_tag(ImageName.parse(f"train:{permanent_tag(name, 'c' * 64)}").tag) == "c" * 12


@given(AWKWARD)
def test_a_quoted_word_ends_where_it_should_and_means_its_text(text):
    body = re.fullmatch(r'"((?:[^"\\$]|\\["\\$])*)"', templating.literal(text))
    assert re.sub(r"\\(.)", r"\1", body[1]) == text


@given(st.text("ab\n\\<#[- \u2028").filter(str.strip))
def test_a_command_is_one_instruction_with_no_flag(command):
    line = templating.subshell(command)
    assert len(line.splitlines()) == 1 and not line.endswith("\\") and not line.startswith(("-", "[", "#"))
    assert "<<" not in line


@settings(max_examples=25)
@given(st.lists(AWKWARD, min_size=1, max_size=3))
def test_a_subshell_runs_exactly_its_lines(lines):
    text = "\n".join(lines) + "\n"
    wrapped = templating.subshell(f"cat <<'END'\n{text}END")
    assert "\n" not in wrapped and "<<" not in wrapped
    assert subprocess.check_output(["sh", "-c", wrapped], text=True) == text


class Histories(RuleBasedStateMachine):
    """The rules and the ledger, against a model in which each release carries the whole way back from it."""

    def __init__(self):
        super().__init__()
        self._folder = tempfile.TemporaryDirectory()
        self.ledger = Ledger(Path(self._folder.name, "state.db"))
        self.ledger.db.query("PRAGMA synchronous = OFF")
        self.ways_back = []

    def teardown(self):
        self._folder.cleanup()

    @property
    def history(self):
        return self.ledger.history("c")

    def _append(self, new, way_back):
        self.ledger.add_releases("c", [new])
        self.ways_back.append(way_back)

    @rule(manifest=st.sampled_from([letter * 64 for letter in "abcd"]))
    def promote(self, manifest):
        way_back = [manifest, *(self.ways_back[-1] if self.ways_back else [])]
        self._append(release.next_release(self.history.live, "promote", manifest, "u"), way_back)

    @precondition(lambda self: self.ways_back and len(self.ways_back[-1]) > 1)
    @rule()
    def rollback(self):
        live = self.history.live
        self._append(release.rollback_release(live, self.history.parent_of(live), "u"), self.ways_back[-1][1:])

    @precondition(lambda self: self.ways_back)
    @rule(data=st.data())
    def rollback_to(self, data):
        number = data.draw(st.integers(1, len(self.ways_back)))
        self._append(
            release.rollback_release(self.history.live, self.history.release(number), "u"), self.ways_back[number - 1]
        )

    @invariant()
    def the_lineage_is_the_models_and_the_history_one_chain(self):
        lineage = self.history.lineage()
        assert [one.manifest for one in lineage] == (self.ways_back[-1] if self.ways_back else [])
        releases = list(self.history.newest_first())[::-1]
        assert [one.number for one in releases] == list(range(1, len(self.ways_back) + 1))
        assert [one.previous for one in releases[1:]] == [one.id for one in releases[:-1]]


TestHistories = Histories.TestCase
TestHistories.settings = settings(max_examples=25, stateful_step_count=15)
