"""The manual's examples are real: its YAML loads, its commands parse, and its links lead somewhere."""

import re
import shlex

import pytest
import typer

from envbuild.cli.main import app
from envbuild.model.matrix import Matrix
from envbuild.model.stack import Stack
from tests.rig.project import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [block for page in PAGES for block in pattern.findall(page.read_text(encoding="utf-8"))]


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda text: text[:24])
def test_yaml_examples_load(load, tmp_path, text):
    (tmp_path / "conf").mkdir()
    for file_in_examples in ("requirements.txt", "conf/app.yaml"):
        (tmp_path / file_in_examples).touch()
    is_matrix = re.search("^stack:", text, re.MULTILINE)
    sdk = "5.3" if "5.3" in text else "5.2"
    axes = "{kit: 7, torch: 2.11}" if "acme" in text else f"{{sdk: {sdk}, torch: 2.11, torch_musa: 2.11.0.post1}}"
    matrix = load(text) if is_matrix else load(f"stack: example.txt\naxes: {axes}", example=text)
    assert "supported" in [cell.verdict for cell in matrix.cells]


def test_commands_in_the_manual_and_the_help_parse():
    texts = [*blocks("sh"), *(command.epilog for command in COMMANDS.values())]
    lines = [line for text in texts for line in re.findall(r"(?<![\w/])envbuild ([a-z][^|>\n]*)", text)]
    assert len(lines) > 40
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        assert COMMANDS[name].make_context(name, arguments).params, line


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def anchors(page):
    """As GitHub makes them from headings, and those that are written as HTML."""
    text = page.read_text(encoding="utf-8")
    headings = re.findall(r"^#+ (.+)", text, re.MULTILINE)
    from_headings = [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]
    return from_headings + re.findall(r'<a id="([^"]+)"', text)


def test_links_to_sections_lead_to_a_heading():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^)#]*)#([^)]+)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert anchor in anchors(target), f"{page.name}: {file}#{anchor}"


@pytest.mark.parametrize(
    ("page", "names"), [("matrix", Matrix.model_fields), ("stacks", Stack.model_fields), ("commands", COMMANDS)]
)
def test_every_key_and_command_is_described(page, names):
    text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
    assert [name for name in names if not re.search(rf"`{name}\b|^{name}:", text, re.MULTILINE)] == []
