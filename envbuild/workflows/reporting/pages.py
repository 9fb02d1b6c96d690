"""Writes a report as one file that needs nothing else."""

import base64
import hashlib
from dataclasses import dataclass
from pathlib import Path

import jinja2
import yaml
from markupsafe import Markup

from envbuild import files
from envbuild.display.text import moment
from envbuild.errors import BadInput
from envbuild.resources import DATA
from envbuild.version import __version__
from envbuild.workflows.reporting import escaping
from envbuild.workflows.reporting.gathering import Report
from envbuild.workflows.reporting.layout import Layout

_TEMPLATES = DATA / "templates" / "report"
_FILE_NAMES = {"html": "index.html", "markdown": "index.md"}
_LANGUAGES = ("en", "zh")
# This is a comment in both HTML and Markdown. An existing file is replaced only if it has this mark near its top.
_MARK = "<!-- Written by envbuild report. -->"


@dataclass(frozen=True)
class Page:
    folder: Path
    format_name: str
    # With None, an HTML page uses the browser's language, and Markdown uses English.
    language: str | None

    def __post_init__(self) -> None:
        if self.format_name not in _FILE_NAMES:
            raise BadInput(
                "usage", f"There is no format '{self.format_name}'.", f"Use one of: {', '.join(_FILE_NAMES)}."
            )
        if self.language not in (None, *_LANGUAGES):
            raise BadInput("usage", f"There are no labels in '{self.language}'.", "Use --lang en or zh.")
        if self.folder.exists() and not self.folder.is_dir():
            raise BadInput("exists", f"{self.folder} is not a folder, and was left alone.", "Give -o a folder.")
        if self.path.exists() and not _is_a_report(self.path):
            message = f"{self.path} was not written by `envbuild report`, and was left alone."
            raise BadInput("exists", message, "Remove it, or give another folder.")

    @property
    def path(self) -> Path:
        return self.folder / _FILE_NAMES[self.format_name]

    def write(self, report: Report) -> None:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_TEMPLATES),
            autoescape=True,
            finalize=escaping.for_html if self.format_name == "html" else escaping.for_markdown,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        environment.filters |= {"moment": moment, "code": escaping.as_code, "policy_hash": _policy_hash}
        environment.globals |= {
            "report": report,
            "layout": Layout(report),
            "labels": yaml.safe_load(_read_shipped_file("labels.yaml")),
            "language": self.language,
            "version": __version__,
            "mark": Markup(_MARK),
            "shipped": _read_shipped_file,
        }
        files.write_text(self.path, environment.get_template(f"{self.path.name}.j2").render())


def _is_a_report(path: Path) -> bool:
    with path.open("rb") as stream:
        return _MARK.encode() in stream.read(200)


def _read_shipped_file(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _policy_hash(text: str) -> str:
    """The page's content security policy allows its own style and script, by their hashes, and nothing else."""
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
