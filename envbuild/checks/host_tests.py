"""Runs a team's pytest-testinfra file on this host, against a container of the image."""

import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from envbuild.checks.kinds import Judged
from envbuild.checks.steps import StepResult
from envbuild.errors import Unavailable
from envbuild.model.manifest import CheckDefinition
from envbuild.processes import run_to_end
from envbuild.runners.runner import Access, Container, Job, Runner

# The container outlives the tests' deadline by this many seconds.
_SPARE_SECONDS = 30


def run_testinfra(runner: Runner, image: str, check: CheckDefinition, access: Access, node: str | None) -> Judged:
    try:
        return _run(runner, image, check, access, node)
    except Unavailable as error:
        if error.code not in ("no-host-tests", "job-not-run"):
            raise
        return Judged("not-run", error.message, remedy=error.hint)


def _run(runner: Runner, image: str, check: CheckDefinition, access: Access, node: str | None) -> Judged:
    job = Job(image, ["sleep", f"{check.timeout + _SPARE_SECONDS:.0f}"], check.timeout, access, node=node)
    with tempfile.TemporaryDirectory() as name, runner.created(job) as container:
        folder = Path(name)
        container.start()
        try:
            step = _run_pytest(check, container, folder)
        except subprocess.TimeoutExpired:
            return Judged("failed", f"timed out: no answer within {check.timeout:g} s")
        has_passed_test = _has_passed_test(folder / "report.xml")

    summary = step.stdout.strip().rpartition("\n")[2]
    if step.exit_code:
        return Judged("failed", summary, step)
    if not has_passed_test:
        return Judged("not-run", f"every test was skipped: {summary}", step)
    return Judged("passed", summary, step)


def _run_pytest(check: CheckDefinition, container: Container, folder: Path) -> StepResult:
    # With this file, pytest does not look for settings in the folders above.
    (folder / "pytest.ini").touch()
    (folder / "test_image.py").write_text(check.testinfra or "", encoding="utf-8")
    host, variables = container.testinfra_host()
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--hosts={host}"]
    command += [f"--junitxml={folder / 'report.xml'}", str(folder / "test_image.py")]
    env = {name: value for name, value in variables.items() if not name.startswith("PYTEST_")}
    with (folder / "log").open("wb") as log:
        exit_code = run_to_end(command, env, log, check.timeout)
    return StepResult(check.name, stdout=(folder / "log").read_text(errors="replace"), exit_code=exit_code)


def _has_passed_test(junit_report: Path) -> bool:
    if not junit_report.exists():
        return False
    for case in ElementTree.parse(junit_report).iter("testcase"):
        if not any(child.tag in ("failure", "error", "skipped") for child in case):
            return True
    return False
