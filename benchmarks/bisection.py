"""How many runs `bisect` takes for one culprit among 32 small changes beside real torch, and what a step costs."""

import json
import os
import statistics
import time

from benchmarks.common import medians, row, run_parts, table, with_torch
from tests.rig.engine import PrivateEngine
from tests.rig.project import Project
from tests.rig.servers import Registry

NAMES = [f"small{number:02}" for number in range(32)]
HEADING = ("Machine", "Culprit", "Runs", "All, s", "In the check, s", "Before the first step, s")
HEADING += ("A trial beyond its check: median, s", "Worst, s", "All beyond the check, s a run")
HEADING += ("`docker run` of an empty Python, s", "Load")


def _check(culprit: str) -> list[str]:
    return ["python", "-c", f"import torch, {culprit}; torch.ones(2).sum(); assert {culprit}.VERSION == '1'"]


def _render(project: Project, version: str, repository: str) -> str:
    for name in NAMES:
        modules = {f"{name}/part{number}.py": f"DATA = {os.urandom(2000).hex()!r}\n" for number in range(20)}
        project.wheel(name, version, files=modules | {f"{name}/__init__.py": f"VERSION = {version!r}\n"})
    with_torch(project, packages=["numpy<2", *(f"{name}=={version}" for name in NAMES)])
    project.cell("--no-test")
    return project.cell("--no-test", "--push", repository)["ref"]


def _bisect(machine: Project, title: str, ends: list[str], culprit: str) -> None:
    began = time.perf_counter()
    reply = json.loads(machine.text("bisect", "--json", *ends, "--", *_check(culprit)))
    took, steps = time.perf_counter() - began, reply["steps"]
    assert [change["name"] for change in reply["culprits"]] == [culprit] and reply["pins_tested"], reply
    assert len(reply["changes"]) == len(NAMES)
    checking = sum(step["check_seconds"] for step in steps)
    before = took - sum(step["seconds"] for step in steps)
    trials = [step["seconds"] - step["check_seconds"] for step in steps[2:]]
    per_run = (took - checking) / len(steps)
    image = machine("show", ends[0])["image"]
    (plain,) = medians(5, lambda: machine.engine.run(image, "python", "-c", "pass"))
    figures = (took, checking, before, statistics.median(trials), max(trials), per_run, plain, os.getloadavg()[0])
    row(title, culprit, len(steps), *figures)


def one_among_32(project: Project) -> None:
    with_torch(project)
    with Registry(project.folder / "registry") as registry, PrivateEngine() as empty:
        ends = [_render(project, version, f"{registry.host}/ml/train") for version in "12"]
        table(*HEADING)
        _bisect(project, "The one that built them", ends, NAMES[21])
        _bisect(Project(project.folder / "fresh", empty), "Empty home and engine", ends, NAMES[30])


if __name__ == "__main__":
    run_parts([one_among_32])
