"""Runs an environment's checks on one runner, and turns what happened into evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envbuild import files
from envbuild.checks import kinds
from envbuild.checks.devices import Obstacle, device_results, device_steps, judge_devices
from envbuild.checks.host_tests import run_testinfra
from envbuild.checks.kinds import Judged
from envbuild.checks.steps import Plan, PlanResult, Step, StepResult
from envbuild.model.document import now
from envbuild.model.evidence import Evidence, Host, Result
from envbuild.model.manifest import CheckDefinition, Manifest
from envbuild.model.names import slug
from envbuild.model.proving import KnownError
from envbuild.runners.runner import Access, Cluster, DeviceAccess, NotRunReason, Runner
from envbuild.stacks.readers import diagnose, model_of

# Evidence keeps this many characters of a check's output. The log has all of it.
_MAX_OUTPUT = 8000


@dataclass(frozen=True)
class _Attempt:
    """The results of one container, and the host that it ran on."""

    plan: PlanResult
    host: Host
    obstacle: Obstacle | None = None


@dataclass
class CheckRun:
    """Runs the checks of one environment on one runner."""

    runner: Runner
    manifest: Manifest
    # The runner's name for the image.
    image: str
    device_access: DeviceAccess
    logs: Path
    allow_host_tests: bool = False
    # If False, a container that does not start or a card that does not answer is not a failure of the image.
    must_start: bool = True
    # The user's own mounts. A check gets them also when it has to run with no card.
    mounts: Sequence[str] = ()

    @property
    def _errors(self) -> list[KnownError]:
        return self.manifest.annotations.errors

    def look_at_host(self, node: str | None = None) -> tuple[Host, Obstacle | None]:
        (attempt,) = self._attempts([], [node])
        return attempt.host, attempt.obstacle

    def run(self, checks: Sequence[CheckDefinition], given: dict[str, Any] | None = None) -> Evidence:
        return self.run_on([None], checks, given)[0]

    def run_on(
        self, nodes: Sequence[str | None], checks: Sequence[CheckDefinition], given: dict[str, Any] | None = None
    ) -> list[Evidence]:
        """Runs the checks once on each node. For a node of None, the runner chooses."""
        attempts = self._attempts(_steps_of(checks, given), nodes)
        attempts = self._retry_without_cards(attempts, checks)
        return [self._evidence(attempt, checks) for attempt in attempts]

    def run_together(self, count: int, check: CheckDefinition, given: dict[str, Any]) -> list[Evidence]:
        """Runs one check across `count` nodes of a cluster. The cluster chooses the nodes."""
        assert isinstance(self.runner, Cluster)
        if self.device_access.obstacle:
            return [self.run([check])]
        plans = self._plan_with_cards(kinds.steps_for(check, given)).run_together(self.runner, count)
        attempts = [self._attempt_from(plan) for plan in plans]
        for attempt in attempts:
            # The other nodes only waited for this one, so their results say nothing.
            if attempt.obstacle:
                return [self._evidence(attempt, [check])]
        return [self._evidence(attempt, [check]) for attempt in attempts]

    def _plan_with_cards(self, steps: Sequence[Step]) -> Plan:
        """The plan first asks the vendor's tool for the driver and the cards, in the same container."""
        all_steps = [*device_steps(self.manifest.run.reader), *steps]
        return Plan(self.manifest, self.image, all_steps, self.device_access.access)

    def _attempts(self, steps: Sequence[Step], nodes: Sequence[str | None]) -> list[_Attempt]:
        plan = self._plan_with_cards(steps)
        # A cluster gets a job even with no steps, because only a job shows which node it chooses.
        needs_container = plan.steps or isinstance(self.runner, Cluster)
        if needs_container and not self.device_access.obstacle:
            results = plan.run_on(self.runner, nodes)
        else:
            results = [PlanResult(node=node) for node in nodes]
        return [self._attempt_from(result) for result in results]

    def _attempt_from(self, plan: PlanResult) -> _Attempt:
        host = Host(name=plan.node or self.runner.name, runtime=self.device_access.runtime)
        obstacle = self._start_obstacle(plan)
        reader = self.manifest.run.reader
        if obstacle or not reader:
            return _Attempt(plan, host, obstacle)

        observed, obstacle = judge_devices(reader, device_results(plan), self._errors)
        if obstacle and obstacle.is_silence and not self.must_start:
            obstacle = replace(obstacle, status="not-run")
        return _Attempt(plan, observed.model_copy(update={"name": host.name, "runtime": host.runtime}), obstacle)

    def _start_obstacle(self, plan: PlanResult) -> Obstacle | None:
        """Says why the container did not start, unless that is the fault of the image."""
        if self.device_access.obstacle:
            return Obstacle("not-run", self.device_access.obstacle)
        if plan.not_run_reason:
            return _obstacle_from(plan.not_run_reason)
        if plan.container_started:
            return None
        runtime = self.device_access.runtime
        if self.manifest.run.reader or runtime != self.runner.plain_runtime:
            detail = f"no container starts with {runtime or 'the cards'}: {plan.trouble}"
            return Obstacle("not-run", detail, known=diagnose(self._errors, plan.trouble, ""))
        if not self.must_start:
            return Obstacle("not-run", f"the container did not start: {plan.trouble}")
        return None

    @property
    def _needs_card(self) -> bool:
        return any(check.device for check in self.manifest.checks)

    def _retry_without_cards(self, attempts: list[_Attempt], checks: Sequence[CheckDefinition]) -> list[_Attempt]:
        """Where no container could get the cards, runs the checks that need no card in a plain container."""
        steps = _steps_of([check for check in checks if not check.device])
        # If no check needs a card, all would pass, and it would look as if the image had run with the cards.
        if not (steps and self._needs_card):
            return attempts
        indexes = [index for index, attempt in enumerate(attempts) if _may_run_without_cards(attempt)]
        nodes = [attempts[index].plan.node for index in indexes]
        plans = Plan(self.manifest, self.image, steps, Access(mounts=self.mounts)).run_on(self.runner, nodes)
        updated = list(attempts)
        for index, plan in zip(indexes, plans, strict=True):
            updated[index] = self._with_retry(attempts[index], plan)
        return updated

    def _with_retry(self, attempt: _Attempt, plan: PlanResult) -> _Attempt:
        if not (plan.container_started or plan.not_run_reason or self.must_start):
            plan = replace(
                plan, not_run_reason=NotRunReason(f"the container did not start: {plan.trouble}", "Try again.")
            )
        host = attempt.host.model_copy(update={"name": plan.node or attempt.host.name})
        return replace(attempt, plan=plan, host=host)

    def _evidence(self, attempt: _Attempt, checks: Sequence[CheckDefinition]) -> Evidence:
        plan, obstacle = attempt.plan, attempt.obstacle
        logs = self.logs / slug(plan.node) if plan.node else self.logs
        results = []
        for check in checks:
            if obstacle and (check.device or not self._needs_card):
                results.append(_blocked_result(check, obstacle, logs))
                # Only the first check fails for an obstacle. The others count as not run.
                obstacle = replace(obstacle, status="not-run")
            elif plan.not_run_reason:
                results.append(_blocked_result(check, _obstacle_from(plan.not_run_reason), logs))
            else:
                results.append(self._result(check, attempt, logs))
        host = self._with_frameworks_card(attempt.host, results)
        return Evidence(manifest=self.manifest.id, time=now(), host=host, checks=results)

    def _result(self, check: CheckDefinition, attempt: _Attempt, logs: Path) -> Result:
        judged = self._judge(check, attempt)
        known = self._known_error(check, judged)
        if known and known.status == "not-run":
            judged = replace(judged, status="not-run")
        return _record(check, _with_entrypoint_verdict(check, judged, attempt.plan), known, logs)

    def _judge(self, check: CheckDefinition, attempt: _Attempt) -> Judged:
        if check.testinfra is not None:
            if not self.allow_host_tests:
                return Judged("not-run", "it runs code on this host", remedy="Pass --allow-host-tests to allow that.")
            access = Access() if attempt.obstacle else self.device_access.access
            return run_testinfra(self.runner, self.image, check, access, attempt.plan.node)
        judged = kinds.judge(check, self.manifest.inventory, attempt.plan)
        cards = attempt.host.devices
        if judged.step and judged.step.kind == "NoDevice" and cards:
            return replace(judged, status="failed", detail=f"{judged.detail}, though the host has a {cards[0]}")
        return judged

    def _known_error(self, check: CheckDefinition, judged: Judged) -> KnownError | None:
        """Looks for the cause of a failure among the errors that the stack lists."""
        if judged.status == "passed" or check.pins or judged.remedy:
            return None
        known = diagnose(self._errors, judged.detail, judged.step.output if judged.step else "")
        if known and known.status == "not-run":
            # Such an error blames the host. It cannot excuse a wrong answer, or a check that needs no card.
            is_wrong_answer = judged.step and judged.step.kind == "Failed"
            if is_wrong_answer or not check.device:
                return None
        return known

    def _with_frameworks_card(self, host: Host, results: Sequence[Result]) -> Host:
        """If the vendor's tool could not be read, takes the card's name from the framework."""
        cards = [result.data["card"] for result in results if result.data.get("card")]
        if host.devices or not cards:
            return host
        reader = self.manifest.run.reader
        model = model_of(reader, cards[0]) if reader else cards[0]
        return host.model_copy(update={"devices": cards[:1], "model": model})


def _steps_of(checks: Sequence[CheckDefinition], given: dict[str, Any] | None = None) -> list[Step]:
    steps = []
    for check in checks:
        steps += kinds.steps_for(check, given)
    return steps


def _obstacle_from(not_run_reason: NotRunReason) -> Obstacle:
    return Obstacle("not-run", not_run_reason.reason, remedy=not_run_reason.remedy)


def _may_run_without_cards(attempt: _Attempt) -> bool:
    if attempt.plan.not_run_reason:
        return attempt.plan.not_run_reason.is_about_cards
    return bool(attempt.obstacle) and not attempt.plan.steps


def _with_entrypoint_verdict(check: CheckDefinition, judged: Judged, plan: PlanResult) -> Judged:
    """A check that had to bypass a broken entrypoint must not pass, since a user's container would not start."""
    if plan.entrypoint_error and judged.status == "passed":
        detail = f"the image's entrypoint cannot start: {plan.entrypoint_error}"
        return Judged("failed", detail, judged.step, remedy="Correct `entrypoint`, or make its file executable.")
    if plan.bypassed_entrypoint and check.pins:
        return replace(judged, detail=f"{judged.detail}; checks ran past the entrypoint, which ignores arguments")
    return judged


def _blocked_result(check: CheckDefinition, obstacle: Obstacle, logs: Path) -> Result:
    step = StepResult(check.name, stdout=obstacle.output)
    judged = Judged(obstacle.status, obstacle.detail, step, remedy=obstacle.remedy)
    return _record(check, judged, obstacle.known, logs)


def _record(check: CheckDefinition, judged: Judged, known: KnownError | None, logs: Path) -> Result:
    """Writes the check's log, and returns its result."""
    output = judged.step.output if judged.step else ""
    log = logs / f"{check.name}.log"
    files.write_text(log, f"{output}\n{check.name} {judged.status}: {judged.detail}\n".lstrip())
    return Result(
        name=check.name,
        status=judged.status,
        detail=judged.detail[:2000],
        optional=check.optional,
        cause=known.cause if known else None,
        remedy=known.remedy if known else judged.remedy,
        seconds=judged.step.seconds if judged.step else None,
        data=judged.data or {},
        log=str(log),
        output="" if judged.status == "passed" else _shortened(output),
    )


def _shortened(output: str) -> str:
    if len(output) <= _MAX_OUTPUT:
        return output
    half = _MAX_OUTPUT // 2
    return f"{output[:half]}\n[...]\n{output[-half:]}"
