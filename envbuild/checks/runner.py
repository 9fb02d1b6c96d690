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
from envbuild.checks.steps import PlanResult, Step, StepResult, run_steps
from envbuild.model.document import now
from envbuild.model.evidence import Evidence, Host, Result
from envbuild.model.manifest import CheckDefinition, Manifest
from envbuild.model.proving import KnownError
from envbuild.runners.runner import Access, DeviceAccess, Runner
from envbuild.stacks.readers import diagnose, model_of

_KEPT_OUTPUT = 8000


@dataclass
class Trial:
    """One environment on one engine."""

    runner: Runner
    manifest: Manifest
    reach: DeviceAccess
    logs: Path
    allow_host_tests: bool = False

    @property
    def _errors(self) -> list[KnownError]:
        return self.manifest.annotations.errors

    def look_at_host(self) -> tuple[Host, Obstacle | None]:
        return self._attempt([])[1:]

    def _run_plan(self, steps: Sequence[Step], access: Access) -> PlanResult:
        python = self.manifest.inventory.interpreter or "python3"
        entrypoint = "Entrypoint" in self.manifest.config
        return run_steps(self.runner, self.manifest.image, python, steps, access, entrypoint=entrypoint)

    def _attempt(self, steps: list[Step]) -> tuple[PlanResult, Host, Obstacle | None]:
        """Run the steps with the cards, after asking for driver and cards in the same container."""
        host = Host(name=self.runner.name, runtime=self.reach.runtime)
        reader = self.manifest.run.reader
        if self.reach.obstacle:
            return PlanResult(), host, Obstacle("not-run", self.reach.obstacle)
        if not steps and not reader:
            return PlanResult(), host, None
        plan = self._run_plan([*device_steps(reader), *steps], self.reach.access)
        if not plan.container_started and (reader or host.runtime != self.runner.plain_runtime):
            detail = f"no container starts with {host.runtime}: {plan.trouble}"
            return plan, host, Obstacle("not-run", detail, diagnose(self._errors, plan.trouble, ""))
        if not reader:
            return plan, host, None
        seen, obstacle = judge_devices(reader, device_results(plan), self._errors)
        return plan, seen.model_copy(update={"name": host.name, "runtime": host.runtime}), obstacle

    def run(self, checks: Sequence[CheckDefinition], given: dict[str, Any] | None = None) -> Evidence:
        plan, host, obstacle = self._attempt([step for check in checks for step in kinds.steps_for(check, given)])
        # Without a runtime, what needs no card still runs; unless that is everything, and would pass for a full test.
        cardless = any(check.device for check in self.manifest.checks)
        if obstacle and not plan.steps and cardless:
            steps = [step for check in checks if not check.device for step in kinds.steps_for(check)]
            plan = self._run_plan(steps, Access()) if steps else plan
        results = []
        for check in checks:
            if obstacle and (check.device or not cardless):
                results.append(self._blocked(check, obstacle))
                # One failure says it; the rest did not run.
                obstacle = replace(obstacle, status="not-run")
            else:
                results.append(self._result(check, self._judge(check, plan, host, obstacle), plan))
        return Evidence(manifest=self.manifest.id, time=now(), host=self._completed(host, results), checks=results)

    def _judge(self, check: CheckDefinition, plan: PlanResult, host: Host, obstacle: Obstacle | None) -> Judged:
        if check.testinfra is not None:
            if not self.allow_host_tests:
                return Judged("not-run", "it runs code on this host", remedy="Pass --allow-host-tests to allow that.")
            return run_testinfra(self.runner, self.manifest.image, check, Access() if obstacle else self.reach.access)
        judged = kinds.judge(check, self.manifest.inventory, plan)
        if judged.step and judged.step.kind == "NoDevice" and host.devices:
            return replace(judged, status="failed", detail=f"{judged.detail}, though the host has a {host.devices[0]}")
        return judged

    def _blocked(self, check: CheckDefinition, obstacle: Obstacle) -> Result:
        remedy = "Run `envbuild doctor --stack STACK`, or `envbuild test` on a host with a card."
        judged = Judged(obstacle.status, obstacle.detail, StepResult(check.name, stdout=obstacle.output), None, remedy)
        return self._record(check, judged, obstacle.known)

    def _result(self, check: CheckDefinition, judged: Judged, plan: PlanResult) -> Result:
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
        return self._record(check, judged, known)

    def _record(self, check: CheckDefinition, judged: Judged, known: KnownError | None) -> Result:
        output = judged.step.output if judged.step else ""
        log = self.logs / f"{check.name}.log"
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

    def _completed(self, host: Host, results: Sequence[Result]) -> Host:
        """The framework names the card where the vendor's tool could not be read."""
        card = next((result.data["card"] for result in results if result.data.get("card")), None)
        reader = self.manifest.run.reader
        if host.devices or not card:
            return host
        return host.model_copy(update={"devices": [card], "model": model_of(reader, card) if reader else card})
