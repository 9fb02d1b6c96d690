"""What says nothing about a trial is skipped, and not counted against it. The runner's answers are written out."""

from types import SimpleNamespace

import pytest

from envbuild.checks.resident import Resident
from envbuild.checks.runner import CheckRun
from envbuild.checks.steps import Plan, PlanResult, StepResult
from envbuild.errors import Unavailable
from envbuild.runners.runner import Access, DeviceAccess
from envbuild.stacks import load_stack
from envbuild.workflows.bisecting.questions import Command, EndRuns
from tests.rig.homes import add_environment, session_in


@pytest.fixture
def ask(tmp_path, monkeypatch):
    def ask(*steps, stack="musa"):
        plan = PlanResult({step.name: step for step in steps})
        monkeypatch.setattr(Plan, "run_on", lambda *_: [plan])
        manifest = session_in(tmp_path).ledger.manifest(add_environment(tmp_path, "a", stack=stack))
        annotations = manifest.annotations.model_copy(update={"errors": load_stack(stack).errors})
        manifest = manifest.model_copy(update={"annotations": annotations})
        runner = SimpleNamespace(name="host", plain_runtime=None)
        check_run = CheckRun(runner, manifest, "image", DeviceAccess(Access()), tmp_path, must_start=False)
        return Command(["true"]).ask(None, check_run, EndRuns(check_run, check_run), None).status

    return ask


def test_a_card_that_hangs_its_tool_fails_no_step(ask):
    assert ask(StepResult("/devices/0", timed_out=True), StepResult("command", exit_code=1)) == "skipped"


def test_a_commands_exit_status_decides_whatever_it_prints(ask):
    said = "ImportError: libascend_hal.so: cannot open shared object file"
    assert ask(StepResult("command", exit_code=1, stderr=said), stack="ascend") == "failed"
    assert ask(StepResult("command", exit_code=125), stack="ascend") == "skipped"


def test_a_workload_whose_container_never_started_has_not_failed(monkeypatch):
    monkeypatch.setattr(Plan, "run", lambda *_: PlanResult(container_started=False, trouble="FATAL: no loop device"))
    with pytest.raises(Unavailable, match="no loop device"):
        Resident(None, Plan(None, "image", [], Access()), None).ask({"name": "round", "timeout": 1})
