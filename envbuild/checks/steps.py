"""Runs a plan of steps in a container, under the probes' supervisor."""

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
from envbuild.model.manifest import Manifest
from envbuild.runners.runner import (
    INBOX,
    WORK,
    Access,
    Cluster,
    Container,
    Job,
    NotRunReason,
    Outcome,
    Runner,
    run_jobs,
)

# An entrypoint may take this many seconds to start the command in its arguments.
_ENTRYPOINT_TIMEOUT = 30
_SPARE_SECONDS = 30
# A container that waits for more steps ends by itself, so its job has a deadline that never comes.
_THIRTY_DAYS = 30 * 86400

# A step has a `name`, a `timeout`, and either a shell command (`run`) or a `probe`. See probes/supervisor.py.
Step = dict[str, Any]


@dataclass(frozen=True)
class StepResult:
    name: str
    seconds: float = 0
    stdout: str = ""
    stderr: str = ""
    exit_code: int | None = None
    timed_out: bool = False
    # A probe gives either `data` or an `error`.
    data: dict[str, Any] | None = None
    error: str | None = None
    # The error's class in probes/outcomes.py, or "Exception" for any other error.
    kind: str | None = None

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


@dataclass(frozen=True)
class PlanResult:
    steps: dict[str, StepResult] = field(default_factory=dict)
    # This says why steps are missing, if the container ended early or never started.
    trouble: str = ""
    container_started: bool = True
    bypassed_entrypoint: bool = False
    # This is set when the image starts only without its entrypoint.
    entrypoint_error: str = ""
    node: str | None = None
    not_run_reason: NotRunReason | None = None


@cache
def probe_files() -> dict[str, bytes]:
    return survey.probe_files(Path(__file__).parent / "probes")


@dataclass(frozen=True)
class Plan:
    """Steps to run in one container.

    They run through the image's entrypoint. If the entrypoint ignores its arguments, they run again without it.
    """

    manifest: Manifest
    # The runner's name for the image.
    image: str
    steps: Sequence[Step]
    access: Access
    # After `steps`, the container waits this many seconds for each further step to be put into its INBOX.
    patience: float = 0
    on_result: Callable[[Container, StepResult], None] | None = None
    # The supervisor starts each of its lines with this, so that they can be told from other output.
    token: str = field(default_factory=lambda: f"envbuild-{unique()}")

    def run(self, runner: Runner, node: str | None = None) -> PlanResult:
        return self.run_on(runner, [node])[0]

    def run_on(self, runner: Runner, nodes: Sequence[str | None]) -> list[PlanResult]:
        """Runs the steps once on each node. For a node of None, the runner chooses."""
        job = self._job()
        outcomes = run_jobs(runner, [replace(job, node=node) for node in nodes])
        indexes = [index for index, outcome in enumerate(outcomes) if self._needs_bypass(outcome)]
        # A retry uses the same node. Otherwise a broken node would look like a broken entrypoint.
        retry_jobs = [replace(_without_entrypoint(job), node=outcomes[index].node) for index in indexes]
        retries = dict(zip(indexes, run_jobs(runner, retry_jobs), strict=True))
        return [self._result(outcome, retries.get(index)) for index, outcome in enumerate(outcomes)]

    def run_together(self, cluster: Cluster, count: int) -> list[PlanResult]:
        """Runs the steps on `count` nodes at the same time."""
        job = self._job()
        outcomes = cluster.run_together(job, count)
        if not any(map(self._needs_bypass, outcomes)):
            return [self._result(outcome) for outcome in outcomes]
        retries = cluster.run_together(_without_entrypoint(job), count)
        if {outcome.node for outcome in outcomes} != {retry.node for retry in retries}:
            # The first try may have failed because of a node, so it says nothing about the entrypoint.
            return [self._result(retry) for retry in retries]
        return [self._result(outcome, retry) for outcome, retry in zip(outcomes, retries, strict=False)]

    @property
    def _has_entrypoint(self) -> bool:
        return "Entrypoint" in self.manifest.config

    def _needs_bypass(self, outcome: Outcome) -> bool:
        """Says whether the job ran, and the entrypoint never started the supervisor."""
        return self._has_entrypoint and not outcome.not_run_reason and self.token not in outcome.output

    def _job(self) -> Job:
        plan = {"token": self.token, "steps": self.steps, "inbox": INBOX, "patience": self.patience}
        seconds = sum(step["timeout"] for step in self.steps) + _ENTRYPOINT_TIMEOUT + _SPARE_SECONDS
        python = self.manifest.inventory.interpreter or "python3"
        return Job(
            self.image,
            [python, "-B", LAUNCHER, "supervisor", f"{WORK}/plan.json"],
            timeout=_THIRTY_DAYS if self.patience else seconds,
            access=self.access,
            files={**probe_files(), f"{WORK}/plan.json": json.dumps(plan).encode()},
            through_entrypoint=self._has_entrypoint,
            sign_of_life=(self.token, _ENTRYPOINT_TIMEOUT) if self._has_entrypoint else None,
            on_output=self._listener(self.on_result) if self.on_result else None,
        )

    def _listener(self, on_result: Callable[[Container, StepResult], None]) -> Callable[[Container, bytes], None]:
        unread = bytearray()

        def on_output(container: Container, chunk: bytes) -> None:
            unread.extend(chunk)
            if b"\n" not in chunk:
                return
            whole_lines, _, unfinished_line = unread.rpartition(b"\n")
            unread[:] = unfinished_line
            for result in _parse_results(whole_lines.decode(errors="replace"), self.token):
                on_result(container, result)

        return on_output

    def _result(self, first: Outcome, retry: Outcome | None = None) -> PlanResult:
        """`retry` is the outcome without the entrypoint, if one was needed."""
        outcome = retry or first
        has_started = outcome.exit_code is not None
        entrypoint_error = ""
        if retry and has_started and _failed_to_start(first):
            entrypoint_error = first.output.strip()[-500:]
        return PlanResult(
            steps={result.name: result for result in _parse_results(outcome.output, self.token) if result.name},
            trouble=_how_it_ended(outcome, self.token),
            container_started=has_started,
            bypassed_entrypoint=retry is not None,
            entrypoint_error=entrypoint_error,
            node=outcome.node,
            not_run_reason=outcome.not_run_reason,
        )


def _without_entrypoint(job: Job) -> Job:
    return replace(job, through_entrypoint=False, sign_of_life=None)


def _failed_to_start(outcome: Outcome) -> bool:
    if outcome.exit_code is None:
        return True
    # runc reports some programs that it cannot execute as the container's own output.
    return bool(re.match(r"exec \S+: |.*exec user process caused", outcome.output))


def _how_it_ended(outcome: Outcome, token: str) -> str:
    lines = [line for line in outcome.output.split("\n") if line.strip() and not line.startswith(token)]
    other_output = "\n".join(lines)[-4000:]
    if outcome.exit_code is None:
        return other_output
    if outcome.timed_out:
        return f"the container was stopped at its deadline. {other_output}".strip()
    return f"the container ended with status {outcome.exit_code}. {other_output}".strip()


def _parse_results(output: str, token: str) -> Iterator[StepResult]:
    """The first result has no name. It only says that the supervisor has started."""
    for line in output.split("\n"):
        if line.startswith(token):
            with suppress(ValueError, TypeError):
                yield StepResult(**json.loads(line.removeprefix(token)))
