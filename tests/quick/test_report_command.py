"""`report` on a matrix and this home's records. tests/engine has the registry and the browser."""

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from envbuild.model.cell import Cell
from envbuild.model.coverage import coverage_of
from envbuild.model.evidence import Host
from envbuild.workflows.reading.records import Record
from envbuild.workflows.reporting import escaping
from envbuild.workflows.reporting.cells import ReportedCell, cells_on_record
from envbuild.workflows.reporting.grid import grids_of
from tests.rig import invented
from tests.rig.homes import session_in
from tests.rig.project import ROOT

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def rows_of(text):
    """Each table row's cells as a reader sees them. No line may hold markup but for code spans."""
    rows = []
    for token in MARKDOWN.parse(text):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            assert {child.type for child in token.children} <= {"text", "code_inline"}, token.content
            if token.level > 1:
                rows[-1].append("".join(child.content for child in token.children))
        elif token.type == "html_block":
            assert token.content == "<!-- Written by envbuild report. -->\n"
    return rows


def test_a_matrix_is_reported_with_its_verdicts_evidence_and_history(project):
    built = invented.a_teams_home(project)
    other = session_in(project.home).ledger.add_manifest(invented.manifest("default", {}, name="serve"))
    invented.release(session_in(project.home).ledger, "serve:prod", other)
    reply = project("report", "envbuild.yaml", "-o", "wiki", "--format", "markdown")

    cells = {cell["name"]: cell for cell in reply["cells"]}
    assert {name: (one["verdict"], one["reasons"]) for name, one in cells.items()} == {
        one["name"]: (one["verdict"], one["reasons"]) for one in project("check")["cells"]
    }
    assert len(cells) == 200 and cells[invented.LIVE]["manifests"] == [built[invented.LIVE].id]
    assert reply["channels"] == ["train:next", "train:prod"] and len(reply["manifests"]) == len(built)
    rollback = reply["live"][1]["releases"][-1]
    assert {"kind": "package", "name": "numpy", "old": "2.3.5", "new": "1.26.4"} in rollback["changes"]

    rows = rows_of((project.folder / reply["report"]).read_text(encoding="utf-8"))
    newest = f"{invented.NEWEST} {built[invented.NEWEST].id[:12]}"
    assert [
        "Environment",
        "Channels",
        "Standing",
        "3.3.5, stand-in A",
        "3.3.5, stand-in B",
        "3.4.0, stand-in A",
    ] in rows
    assert [newest, "train:next", "mixed", "passed", "–", "failed"] in rows
    assert ["numpy", "2.3.5", "1.26.4"] in rows and "not shared" not in str(rows)
    assert ["ci@build-1", "change board", "3.3.5", "CHG-1042: SDK 5.2"] in [row[4:] for row in rows]
    assert ["numpy", "1.26.4", "train:prod train:prod~1"] in rows
    assert sum(row[0] in cells for row in rows) == 200


def test_users_text_stays_text_in_markdown(project):
    invented.an_awkward_home(project)
    project("report", "-o", "wiki", "--format", "markdown", "--lang", "zh")
    text = (project.folder / "wiki/index.md").read_text(encoding="utf-8")
    seen = " ".join(cell for row in rows_of(text) for cell in row)
    for place in invented.AWKWARD_PLACES:
        assert invented.as_shown(invented.awkward(place)) in seen
    assert "兼容性结论" in seen and "Verdict" not in seen


@given(st.text(alphabet="\\`*_[]()<>!#|~&;$:/{}-+.@ \naw中1", max_size=30))
@example("_a_ __b__ a_b_ \\| &amp; <a:b>")
def test_any_text_is_one_cell_of_a_markdown_table(text):
    table = f"| a | b |\n|---|---|\n| {escaping.for_markdown(text)} | {escaping.as_code(text)} |\n"
    assert rows_of(table)[1] == [" ".join(text.split())] * 2


def test_bad_input_is_refused_and_no_file_of_the_users_is_replaced(project):
    project.matrix()
    own = project.write("site/index.html", "<h1>Our wiki</h1>")
    assert "was left alone" in project.error("report", "-o", "site", code=2)
    assert "is not a folder" in project.error("report", "-o", own, code=2)
    assert own.read_text() == "<h1>Our wiki</h1>"
    assert "html, markdown" in project.error("report", "-o", "new", "--format", "pdf", code=2)
    assert "en or zh" in project.error("report", "-o", "new", "--lang", "fr", code=2)
    assert "does not exist" in project.error("report", "conf.d/other.yaml", "-o", "new", code=2)
    assert "names no registry" in project.error("report", "-o", "new", "--repository", "train", code=2)
    assert "hunter2" not in project.error("report", "me:hunter2@127.0.0.1:1/train", "-o", "new", code=2)
    assert not (project.folder / "new").exists()
    for _ in range(2):
        assert project("report", "-o", "new")["report"] == "new/index.html"


def test_a_grid_has_a_place_for_every_cell_in_the_order_of_versions():
    axes = [{"torch": torch, "sdk": sdk} for torch in ("2.11", "2.9", "2.10") for sdk in ("5", "4")]
    cells = [ReportedCell("train", Cell(str(number), one), []) for number, one in enumerate([*axes[1:], {}, {}])]
    matrix, captured = grids_of(cells)
    assert (matrix.columns, list(matrix.rows)) == ([("2.9",), ("2.10",), ("2.11",)], [("4",), ("5",)])
    places = [[row[column].cell.name for column in matrix.columns if column in row] for row in matrix.rows.values()]
    assert places == [["2", "4", "0"], ["1", "3"]]
    assert captured.columns == [("5",), ("6",)]


@pytest.mark.parametrize(
    ("stack", "verdict", "reason"),
    [
        ("musa", "supported", "Vendor builds pair"),
        ("musa", "unverified", "The reason is in its matrix"),
        ("envbuild/stacks/musa.yaml", "supported", "The reason is in its matrix"),
    ],
)
def test_a_stacks_reason_is_given_only_for_the_verdict_that_it_leads_to(stack, verdict, reason):
    axes = {"sdk": "5.2", "torch": "2.9.1", "torch_musa": "2.9.1"}
    manifest = invented.manifest("one", {}, stack=stack, axes=axes, verdict=verdict)
    (one,) = cells_on_record([Record(manifest, [], [])])
    assert one.cell.verdict == verdict and reason in one.cell.reasons[0].text


def test_a_card_and_driver_stay_failed_until_the_host_that_failed_passes():
    manifest = invented.manifest("one", {})
    failure = invented.evidence(manifest, "failed", "1.0", host="a")
    records = [failure, invented.evidence(manifest, "passed", "1.0", host="b").after([failure])]
    records.append(invented.evidence(manifest, "not-run", "1.0", card="stand-in B"))
    assert [one.result for one in coverage_of(manifest, records)] == ["failed", "unproven"]
    records.append(failure.model_copy(update={"host": Host(name="a")}))
    records.append(invented.evidence(manifest, "passed", "1.0", host="a").after(records))
    assert [one.result for one in coverage_of(manifest, records)] == ["unproven", "passed", "unproven"]


def test_every_label_is_in_both_languages():
    labels = yaml.safe_load((ROOT / "templates/report/labels.yaml").read_text(encoding="utf-8"))
    # In YAML's braces, a comma would cut a label short and make a key of the rest.
    assert [word for word, label in labels.items() if sorted(label) != ["en", "zh"]] == []
