"""Runs the groups in rounds. A machine's speed changes within seconds, so the groups take short turns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild import tasks
from envbuild.checks.resident import Resident
from envbuild.checks.runner import CheckRun
from envbuild.checks.steps import Plan
from envbuild.model.acceptance import Group, is_too_noisy
from envbuild.model.evidence import Host
from envbuild.runners.runner import Cluster, Runner
from envbuild.session import Session
from envbuild.workflows.accepting.options import AcceptOptions
from envbuild.workflows.accepting.workload import run_workload

_ROUNDS = 20
# Rounds are slow if each has to start Python again, so there are fewer.
_ROUNDS_WITH_RESTARTS = 6


def node_for_rounds(host: Host, runner: Runner) -> str | None:
    """Nodes differ in speed, so every round runs on the node that the cluster chose first."""
    return host.name if isinstance(runner, Cluster) else None


@dataclass(frozen=True)
class Rounds:
    session: Session
    old: CheckRun
    new: CheckRun
    node: str | None
    options: AcceptOptions
    logs: Path

    def measure(self, groups: Sequence[Group]) -> None:
        """Fills in each group's rounds, or its error. The first group is the baseline, in the old environment."""
        # Each group has its own container. A process that ran several groups would be warmer than the baseline's.
        containers = {group.number: self._container_for(group) for group in groups}
        try:
            self._run_enough_rounds(groups, containers)
        except KeyboardInterrupt:
            # Otherwise `close` would wait for the containers that are still starting.
            tasks.interrupt()
            raise
        finally:
            for container in containers.values():
                container.close()

    def _environment_of(self, group: Group) -> CheckRun:
        return self.old if group.number == 1 else self.new

    def _container_for(self, group: Group) -> Resident:
        environment = self._environment_of(group)
        # Between two of its own turns, a container waits while the other three groups take two turns each.
        patience = 6 * self.options.timeout + 60
        plan = Plan(environment.manifest, environment.image, [], environment.device_access.access, patience)
        return Resident(environment.runner, plan, self.node)

    @property
    def _is_card_exclusive(self) -> bool:
        return _has_exclusive_card(self.old) or _has_exclusive_card(self.new)

    def _run_enough_rounds(self, groups: Sequence[Group], containers: dict[int, Resident]) -> None:
        if self.options.rounds:
            self._run_rounds(groups, containers, first=1, last=self.options.rounds)
            return
        restarts_python = self.options.run or self._is_card_exclusive
        count = _ROUNDS_WITH_RESTARTS if restarts_python else _ROUNDS
        self._run_rounds(groups, containers, first=1, last=count)
        # The figures are looked at early only this once, because each look is a chance for noise to decide.
        if not _is_decided_by_error(groups) and is_too_noisy(groups, self.options.max_slowdown):
            self._run_rounds(groups, containers, first=count + 1, last=2 * count)

    def _run_rounds(self, groups: Sequence[Group], containers: dict[int, Resident], *, first: int, last: int) -> None:
        for number in range(first, last + 1):
            with self.session.progress.task(f"round {number} of {last}"):
                for group in _order_in_round(groups, number):
                    self._take_turn(group, containers[group.number], number)
                    if _is_decided_by_error(groups):
                        return

    def _take_turn(self, group: Group, container: Resident, round_number: int) -> None:
        if not group.error:
            log = self.logs / f"group-{group.number}-round-{round_number}.log"
            run_workload(container, self._environment_of(group).manifest, group, self.options, log)
        if self._is_card_exclusive:
            container.close()


def _has_exclusive_card(check_run: CheckRun) -> bool:
    """Whether a card serves only one container at a time. Every scheduler works so, and so do some drivers."""
    return check_run.manifest.run.exclusive or check_run.device_access.access.cards > 0


def _order_in_round(groups: Sequence[Group], round_number: int) -> list[Group]:
    """Odd rounds run 1, 2, 3, 4 and even rounds 2, 1, 4, 3. Groups 1 and 2 take turns at going first."""
    if round_number % 2 == 1:
        return list(groups)
    old, new, *variants = groups
    return [new, old, *reversed(variants)]


def _is_decided_by_error(groups: Sequence[Group]) -> bool:
    """After an error in group 1 or 2, more rounds could not change the verdict."""
    old, new, *_ = groups
    return bool(old.error or new.error)
