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
from envbuild.runners.runner import INBOX, WORK, Access, Cluster, Container, HoldUp, Job, Outcome, Runner, run_jobs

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
    node: str | None = None
    hold_up: HoldUp | None = None


@cache
def probe_files() -> dict[str, bytes]:
    return survey.probe_files(Path(__file__).parent / "probes")


@dataclass(frozen=True)
class Plan:
    """The steps run through the image's entrypoint, unless that turns out to swallow its arguments."""

    manifest: Manifest
    # The runner's name for the image.
    image: str
    steps: Sequence[Step]
    access: Access
    # The container then waits this long for each further step to be put in its INBOX.
    patience: float = 0
    on_result: Callable[[Container, StepResult], None] | None = None
    # Marks the supervisor's lines in the output.
    token: str = field(default_factory=lambda: f"envbuild-{unique()}")

    def run(self, runner: Runner, node: str | None = None) -> PlanResult:
        return self.run_on(runner, [node])[0]

    def run_on(self, runner: Runner, nodes: Sequence[str | None]) -> list[PlanResult]:
        """Once on each node. With None, the runner chooses."""
        job = self._job()
        firsts = run_jobs(runner, [replace(job, node=node) for node in nodes])
        again = [index for index, outcome in enumerate(firsts) if self._was_swallowed(outcome)]
        # On the same node. If another one started it, a broken node would pass for a broken entrypoint.
        past_entrypoint = [replace(_past_entrypoint(job), node=firsts[index].node) for index in again]
        seconds = dict(zip(again, run_jobs(runner, past_entrypoint), strict=True))
        return [self._result(first, seconds.get(index)) for index, first in enumerate(firsts)]

    def run_together(self, cluster: Cluster, count: int) -> list[PlanResult]:
        job = self._job()
        firsts = cluster.run_together(job, count)
        if not any(map(self._was_swallowed, firsts)):
            return list(map(self._result, firsts))
        seconds = cluster.run_together(_past_entrypoint(job), count)
        if {outcome.node for outcome in firsts} != {outcome.node for outcome in seconds}:
            # The fault may then have been a node's.
            return list(map(self._result, seconds))
        return list(map(self._result, firsts, seconds))

    @property
    def _has_entrypoint(self) -> bool:
        return "Entrypoint" in self.manifest.config

    def _was_swallowed(self, outcome: Outcome) -> bool:
        return self._has_entrypoint and not outcome.hold_up and self.token not in outcome.output

    def _job(self) -> Job:
        plan = {"token": self.token, "steps": self.steps, "inbox": INBOX, "patience": self.patience}
        seconds = sum(step["timeout"] for step in self.steps) + _ENTRYPOINT_PATIENCE + _SLACK
        python = self.manifest.inventory.interpreter or "python3"
        return Job(
            self.image,
            [python, "-B", LAUNCHER, "supervisor", f"{WORK}/plan.json"],
            timeout=_NO_END if self.patience else seconds,
            access=self.access,
            files={**probe_files(), f"{WORK}/plan.json": json.dumps(plan).encode()},
            through_entrypoint=self._has_entrypoint,
            sign_of_life=(self.token, _ENTRYPOINT_PATIENCE) if self._has_entrypoint else None,
            on_output=self._listener(self.on_result) if self.on_result else None,
        )

    def _listener(self, on_result: Callable[[Container, StepResult], None]) -> Callable[[Container, bytes], None]:
        unread = bytearray()

        def on_output(container: Container, chunk: bytes) -> None:
            unread.extend(chunk)
            if b"\n" in chunk:
                whole, _, unread[:] = unread.rpartition(b"\n")
                for result in _results(whole.decode(errors="replace"), self.token):
                    on_result(container, result)

        return on_output

    def _result(self, first: Outcome, past_entrypoint: Outcome | None = None) -> PlanResult:
        outcome = past_entrypoint or first
        has_started = outcome.exit_code is not None
        lines = outcome.output.split("\n")
        rest = "\n".join(line for line in lines if line.strip() and not line.startswith(self.token))[-4000:]
        ending = "was stopped at its deadline" if outcome.timed_out else f"ended with status {outcome.exit_code}"
        is_entrypoint_broken = past_entrypoint and has_started and _never_began(first)
        return PlanResult(
            {result.name: result for result in _results(outcome.output, self.token) if result.name},
            f"the container {ending}. {rest}".strip() if has_started else rest,
            container_started=has_started,
            passed_entrypoint=past_entrypoint is not None,
            entrypoint_error=first.output.strip()[-500:] if is_entrypoint_broken else "",
            node=outcome.node,
            hold_up=outcome.hold_up,
        )


def _past_entrypoint(job: Job) -> Job:
    return replace(job, through_entrypoint=False, sign_of_life=None)


def _never_began(outcome: Outcome) -> bool:
    return outcome.exit_code is None or bool(re.match(r"exec \S+: |.*exec user process caused", outcome.output))


def _results(output: str, token: str) -> Iterator[StepResult]:
    """The first has no name: it says that the supervisor has begun."""
    for line in output.split("\n"):
        if line.startswith(token):
            with suppress(ValueError, TypeError):
                yield StepResult(**json.loads(line.removeprefix(token)))
