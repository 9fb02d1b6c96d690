"""Runs the examples of docs/python.md as one script, against a real engine and registry."""

import re
import subprocess
import sys

import yaml

from tests.rig.project import ROOT

PAGE = (ROOT / "docs/python.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def test_the_examples_print_what_the_page_shows(project, registry):
    def here(text):
        return re.sub(r"\btrain\b(?!\.)", project.name, text).replace("registry.example.com", registry.host)

    (matrix,) = blocks("yaml")
    project.matrix(**yaml.safe_load(here(matrix)))
    for version in ("1.26.4", "2.3.5"):
        project.wheel("numpy", version)
    script = here("".join(blocks("python")))

    done = subprocess.run(
        [sys.executable, "-c", script], cwd=project.folder, env=project.env, capture_output=True, text=True
    )
    assert done.stderr == ""
    assert done.stdout == here("".join(blocks("text")))
