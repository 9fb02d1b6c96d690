"""Runs a team's pytest-testinfra file on this host, against a container of the image."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from envbuild.checks.kinds import Judged
from envbuild.checks.steps import StepResult
from envbuild.errors import Unavailable
from envbuild.model.manifest import CheckDefinition
from envbuild.processes import run_to_end
from envbuild.runners.runner import Access, Job, Runner


def run_testinfra(runner: Runner, image: str, check: CheckDefinition, access: Access, node: str | None) -> Judged:
    try:
        return _run(runner, image, check, access, node)
    except Unavailable as error:
        if error.code not in ("no-host-tests", "job-not-run"):
            raise
        return Judged("not-run", error.message, remedy=error.hint)


def _run(runner: Runner, image: str, check: CheckDefinition, access: Access, node: str | None) -> Judged:
    from xml.etree import ElementTree

    job = Job(image, ["sleep", f"{check.timeout + 30:.0f}"], check.timeout, access, node=node)
    with tempfile.TemporaryDirectory() as name, runner.created(job) as container:
        folder = Path(name)
        (folder / "pytest.ini").touch()
        (folder / "test_image.py").write_text(check.testinfra or "", encoding="utf-8")
        container.start()
        host, variables = container.testinfra_host()
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--hosts={host}"]
        command += [f"--junitxml={folder / 'report.xml'}", str(folder / "test_image.py")]
        env = {key: value for key, value in variables.items() if not key.startswith("PYTEST_")}
        with (folder / "log").open("wb") as log:
            try:
                exit_code = run_to_end(command, env, log, check.timeout)
            except subprocess.TimeoutExpired:
                return Judged("failed", f"timed out: no answer within {check.timeout:g} s")
        step = StepResult(check.name, stdout=(folder / "log").read_text(errors="replace"), exit_code=exit_code)
        cases = (
            ElementTree.parse(folder / "report.xml").iter("testcase") if os.path.exists(folder / "report.xml") else ()
        )
        passed = sum(not any(part.tag in ("failure", "error", "skipped") for part in case) for case in cases)
    summary = step.stdout.strip().rpartition("\n")[2]
    if exit_code == 0 and not passed:
        return Judged("not-run", f"every test was skipped: {summary}", step)
    return Judged("failed" if exit_code else "passed", summary, step)
