"""Runs an environment's checks on one engine, and turns what happened into evidence."""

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
from envbuild.runners.runner import Access, Cluster, DeviceAccess, HoldUp, Runner
from envbuild.stacks.readers import diagnose, model_of

_KEPT_OUTPUT = 8000


@dataclass(frozen=True)
class _Attempt:
    """What one container showed."""

    plan: PlanResult
    host: Host
    obstacle: Obstacle | None = None


@dataclass
class CheckRun:
    """One environment on one engine."""

    runner: Runner
    manifest: Manifest
    # The runner's name for the image.
    image: str
    device_access: DeviceAccess
    logs: Path
    allow_host_tests: bool = False
    # If False, a container that does not start or a card that does not answer is no failure of the image.
    must_start: bool = True
    # The user's own, which a check keeps when it has to run with no card.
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
        """Once on each node. With None, the runner chooses."""
        steps = [step for check in checks for step in kinds.steps_for(check, given)]
        attempts = self._with_cardless_steps(self._attempts(steps, nodes), checks)
        return [self._evidence(attempt, checks) for attempt in attempts]

    def run_together(self, count: int, check: CheckDefinition, given: dict[str, Any]) -> list[Evidence]:
        """On that many of a cluster's nodes, which it chooses."""
        assert isinstance(self.runner, Cluster)
        if self.device_access.obstacle:
            return [self.run([check])]
        plans = self._plan_with_cards(kinds.steps_for(check, given)).run_together(self.runner, count)
        attempts = list(map(self._read, plans))
        # The others have waited in vain for a node with no card, which is no failure of theirs.
        blocked = [attempt for attempt in attempts if attempt.obstacle]
        return [self._evidence(attempt, [check]) for attempt in blocked[:1] or attempts]

    def _plan_with_cards(self, steps: Sequence[Step]) -> Plan:
        """It first asks for driver and cards, in the same container."""
        return Plan(
            self.manifest, self.image, [*device_steps(self.manifest.run.reader), *steps], self.device_access.access
        )

    def _attempts(self, steps: Sequence[Step], nodes: Sequence[str | None]) -> list[_Attempt]:
        plan = self._plan_with_cards(steps)
        # Only a job shows which node a cluster chooses.
        is_needed = plan.steps or isinstance(self.runner, Cluster)
        if self.device_access.obstacle or not is_needed:
            return [self._read(PlanResult(node=node)) for node in nodes]
        return list(map(self._read, plan.run_on(self.runner, nodes)))

    def _read(self, plan: PlanResult) -> _Attempt:
        host = Host(name=plan.node or self.runner.name, runtime=self.device_access.runtime)
        reader = self.manifest.run.reader
        if self.device_access.obstacle:
            return _Attempt(plan, host, Obstacle("not-run", self.device_access.obstacle))
        if plan.hold_up:
            return _Attempt(plan, host, _held_up(plan.hold_up))
        if not plan.container_started and (reader or host.runtime != self.runner.plain_runtime):
            detail = f"no container starts with {host.runtime or 'the cards'}: {plan.trouble}"
            return _Attempt(plan, host, Obstacle("not-run", detail, diagnose(self._errors, plan.trouble, "")))
        if not (plan.container_started or self.must_start):
            return _Attempt(plan, host, Obstacle("not-run", f"the container did not start: {plan.trouble}"))
        if not reader:
            return _Attempt(plan, host)
        seen, obstacle = judge_devices(reader, device_results(plan), self._errors)
        if obstacle and obstacle.is_silence and not self.must_start:
            obstacle = replace(obstacle, status="not-run")
        return _Attempt(plan, seen.model_copy(update={"name": host.name, "runtime": host.runtime}), obstacle)

    @property
    def _needs_card(self) -> bool:
        return any(check.device for check in self.manifest.checks)

    def _with_cardless_steps(self, attempts: list[_Attempt], checks: Sequence[CheckDefinition]) -> list[_Attempt]:
        """With no cards, what needs none still runs; unless that is everything, and would pass for a full test."""
        steps = [step for check in checks if not check.device for step in kinds.steps_for(check)]
        if not (steps and self._needs_card):
            return attempts
        again = [index for index, attempt in enumerate(attempts) if _may_run_without_cards(attempt)]
        nodes = [attempts[index].plan.node for index in again]
        plans = Plan(self.manifest, self.image, steps, Access(mounts=self.mounts)).run_on(self.runner, nodes)
        completed = list(attempts)
        for index, plan in zip(again, plans, strict=True):
            if not (plan.container_started or plan.hold_up or self.must_start):
                plan = replace(plan, hold_up=HoldUp(f"the container did not start: {plan.trouble}", "Try again."))
            host = attempts[index].host.model_copy(update={"name": plan.node or attempts[index].host.name})
            completed[index] = replace(attempts[index], plan=plan, host=host)
        return completed

    def _evidence(self, attempt: _Attempt, checks: Sequence[CheckDefinition]) -> Evidence:
        plan, obstacle = attempt.plan, attempt.obstacle
        logs = self.logs / slug(plan.node) if plan.node else self.logs
        results = []
        for check in checks:
            if obstacle and (check.device or not self._needs_card):
                results.append(_record(check, _blocked(check, obstacle), obstacle.known, logs))
                # One failure says it; the rest did not run.
                obstacle = replace(obstacle, status="not-run")
            elif plan.hold_up:
                results.append(_record(check, _blocked(check, _held_up(plan.hold_up)), None, logs))
            else:
                results.append(self._result(check, self._judge(check, attempt), plan, logs))
        host = self._completed(attempt.host, results)
        return Evidence(manifest=self.manifest.id, time=now(), host=host, checks=results)

    def _judge(self, check: CheckDefinition, attempt: _Attempt) -> Judged:
        if check.testinfra is not None:
            if not self.allow_host_tests:
                return Judged("not-run", "it runs code on this host", remedy="Pass --allow-host-tests to allow that.")
            access = Access() if attempt.obstacle else self.device_access.access
            return run_testinfra(self.runner, self.image, check, access, attempt.plan.node)
        judged, cards = kinds.judge(check, self.manifest.inventory, attempt.plan), attempt.host.devices
        if judged.step and judged.step.kind == "NoDevice" and cards:
            return replace(judged, status="failed", detail=f"{judged.detail}, though the host has a {cards[0]}")
        return judged

    def _result(self, check: CheckDefinition, judged: Judged, plan: PlanResult, logs: Path) -> Result:
        known = None
        if judged.status != "passed" and not (check.pins or judged.remedy):
            known = diagnose(self._errors, judged.detail, judged.step.output if judged.step else "")
            if known and known.status == "not-run":
                # A wrong answer is a failure, whatever else was printed on the way.
                if check.device and not (judged.step and judged.step.kind == "Failed"):
                    judged = replace(judged, status="not-run")
                else:
                    known = None
        if plan.entrypoint_error and judged.status == "passed":
            detail = f"the image's entrypoint cannot start: {plan.entrypoint_error}"
            judged = Judged("failed", detail, judged.step, remedy="Correct `entrypoint`, or make its file executable.")
        elif plan.passed_entrypoint and check.pins:
            judged = replace(judged, detail=f"{judged.detail}; checks ran past the entrypoint, which ignores arguments")
        return _record(check, judged, known, logs)

    def _completed(self, host: Host, results: Sequence[Result]) -> Host:
        """The framework names the card where the vendor's tool could not be read."""
        card = next((result.data["card"] for result in results if result.data.get("card")), None)
        reader = self.manifest.run.reader
        if host.devices or not card:
            return host
        return host.model_copy(update={"devices": [card], "model": model_of(reader, card) if reader else card})


def _held_up(hold_up: HoldUp) -> Obstacle:
    return Obstacle("not-run", hold_up.reason, remedy=hold_up.remedy)


def _may_run_without_cards(attempt: _Attempt) -> bool:
    if attempt.plan.hold_up:
        return attempt.plan.hold_up.is_about_cards
    return bool(attempt.obstacle) and not attempt.plan.steps


def _blocked(check: CheckDefinition, obstacle: Obstacle) -> Judged:
    step = StepResult(check.name, stdout=obstacle.output)
    return Judged(obstacle.status, obstacle.detail, step, remedy=obstacle.remedy)


def _record(check: CheckDefinition, judged: Judged, known: KnownError | None, logs: Path) -> Result:
    output = judged.step.output if judged.step else ""
    log = logs / f"{check.name}.log"
    files.write_text(log, f"{output}\n{check.name} {judged.status}: {judged.detail}\n".lstrip())
    if len(output) > _KEPT_OUTPUT:
        output = f"{output[: _KEPT_OUTPUT // 2]}\n[...]\n{output[-_KEPT_OUTPUT // 2 :]}"
    return Result(
        name=check.name,
        status=judged.status,
        detail=judged.detail[:2000],
        optional=check.optional,
        cause=known and known.cause,
        remedy=known.remedy if known else judged.remedy,
        seconds=judged.step and judged.step.seconds,
        data=judged.data or {},
        log=str(log),
        output="" if judged.status == "passed" else output,
    )
