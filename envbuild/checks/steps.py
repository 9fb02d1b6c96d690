"""Runs a plan of steps in one container, under the probes' supervisor."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from envbuild.files import unique
from envbuild.foundation import survey
from envbuild.foundation.survey import LAUNCHER
from envbuild.runners.runner import WORK, Access, Container, Job, Runner, run_job

INBOX = f"{WORK}/inbox"
# How long an entrypoint may take to hand over to its arguments.
_ENTRYPOINT_PATIENCE = 30
_SLACK = 30
_NO_END = 30 * 86400

Step = dict[str, Any]


@dataclass(frozen=True)
class StepResult:
    name: str
    seconds: float = 0
    stdout: str = ""
    stderr: str = ""
    exit_code: int | None = None
    timed_out: bool = False
    data: dict[str, Any] | None = None
    error: str | None = None
    kind: str | None = None

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


@dataclass(frozen=True)
class PlanResult:
    steps: dict[str, StepResult] = field(default_factory=dict)
    # Why steps are missing, if the container ended early or never began.
    trouble: str = ""
    container_started: bool = True
    passed_entrypoint: bool = False
    # Set when the image starts only without its entrypoint.
    entrypoint_error: str = ""


@cache
def probe_files() -> dict[str, bytes]:
    return survey.probe_files(Path(__file__).parent / "probes")


def run_steps(
    runner: Runner,
    image: str,
    python: str,
    steps: Sequence[Step],
    access: Access,
    *,
    entrypoint: bool = False,
    patience: float = 0,
    on_result: Callable[[Container, StepResult], None] | None = None,
) -> PlanResult:
    """With `entrypoint`, through the image's own, unless that turns out to swallow its arguments.

    With `patience`, the container then waits that long for each further step to be put in its INBOX.
    """
    token = f"envbuild-{unique()}"
    plan = json.dumps({"token": token, "steps": steps, "inbox": INBOX, "patience": patience}).encode()
    unread = bytearray()

    def on_output(container: Container, chunk: bytes) -> None:
        unread.extend(chunk)
        if on_result and b"\n" in chunk:
            whole, _, unread[:] = unread.rpartition(b"\n")
            for result in _results(whole.decode(errors="replace"), token):
                on_result(container, result)

    job = Job(
        image,
        [python, "-B", LAUNCHER, "supervisor", f"{WORK}/plan.json"],
        timeout=_NO_END if patience else sum(step["timeout"] for step in steps) + _ENTRYPOINT_PATIENCE + _SLACK,
        access=access,
        files={**probe_files(), f"{WORK}/plan.json": plan},
        through_entrypoint=entrypoint,
        sign_of_life=(token, _ENTRYPOINT_PATIENCE) if entrypoint else None,
        on_output=on_output if on_result else None,
    )
    outcome = run_job(runner, job)
    passed_entrypoint = entrypoint and token not in outcome.output
    never_began = outcome.exit_code is None or re.match(r"exec \S+: |.*exec user process caused", outcome.output)
    entrypoint_error = outcome.output.strip()[-500:] if passed_entrypoint and never_began else ""
    if passed_entrypoint:
        outcome = run_job(runner, replace(job, through_entrypoint=False, sign_of_life=None))
    lines = outcome.output.split("\n")
    rest = "\n".join(line for line in lines if line.strip() and not line.startswith(token))[-4000:]
    ending = "was stopped at its deadline" if outcome.timed_out else f"ended with status {outcome.exit_code}"
    return PlanResult(
        {result.name: result for result in _results(outcome.output, token) if result.name},
        rest if outcome.exit_code is None else f"the container {ending}. {rest}".strip(),
        container_started=outcome.exit_code is not None,
        passed_entrypoint=passed_entrypoint,
        entrypoint_error=entrypoint_error if outcome.exit_code is not None else "",
    )


def _results(output: str, token: str) -> Iterator[StepResult]:
    """The first has no name: it says that the supervisor has begun."""
    for line in output.split("\n"):
        if line.startswith(token):
            with suppress(ValueError, TypeError):
                yield StepResult(**json.loads(line.removeprefix(token)))
