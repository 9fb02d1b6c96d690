"""The three ways to tell whether an environment fails: checks, the user's command, or the workload of `accept`.

None of them records evidence.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from envbuild.bisection.search import StepStatus
from envbuild.checks.runner import CheckRun
from envbuild.model.acceptance import judge_upgrade
from envbuild.model.manifest import CheckDefinition, Manifest
from envbuild.session import Session
from envbuild.workflows.accepting.groups import groups_for
from envbuild.workflows.accepting.options import AcceptOptions
from envbuild.workflows.accepting.rounds import Rounds, node_for_rounds
from envbuild.workflows.accepting.workload import validate_workload, with_shared_memory
from envbuild.workflows.proving.check_errors import WORST_FIRST
from envbuild.workflows.proving.selection import require_checks, with_timeout

_COMMAND_TIMEOUT = 1800
# A command exits with this code if it cannot test the environment, as for `git bisect run`.
_SKIP_EXIT_CODE = 125
_STATUS_OF_CHECK: dict[str, StepStatus] = {"failed": "failed", "not-run": "skipped", "passed": "passed"}
_STATUS_OF_VERDICT: dict[str, StepStatus] = {"rejected": "failed", "inconclusive": "skipped", "accepted": "passed"}


@dataclass(frozen=True)
class EndRuns:
    """GOOD and BAD, ready to run on the same runner."""

    good: CheckRun
    bad: CheckRun


@dataclass(frozen=True)
class Observation:
    status: StepStatus
    detail: str
    check_seconds: float | None = None
    log: str | None = None
    # The name of the host or node on which the step ran.
    host: str | None = None


class Question(Protocol):
    """A question's `repr` is part of the key under which a search is resumed, so its names must stay the same."""

    def validate(self, session: Session, good: Manifest, bad: Manifest) -> None:
        """Raises an error if the question cannot be asked of these environments."""

    def ask(self, session: Session, trial: CheckRun, ends: EndRuns, node: str | None) -> Observation:
        """Tests one environment. `trial` is GOOD, BAD, or a mix of the two."""


@dataclass(frozen=True)
class Checks:
    """Runs the checks that were named with --check."""

    names: Sequence[str]
    timeout: float | None = None

    def validate(self, session: Session, good: Manifest, bad: Manifest) -> None:
        require_checks(bad, self.names)
        good_checks = _checks_by_name(good)
        bad_checks = _checks_by_name(bad)
        for name in self.names:
            check = bad_checks[name]
            if good_checks.get(name) != check and not _depends_on_image(check, good, bad):
                session.progress.warn(f"GOOD does not define {name} as BAD does. Every step runs BAD's {name}.")

    def ask(self, session: Session, trial: CheckRun, ends: EndRuns, node: str | None) -> Observation:
        bad = ends.bad.manifest
        checks = []
        for check in bad.checks:
            if check.name in self.names:
                definition = _definition_for(trial.manifest, check, bad)
                checks.append(with_timeout(definition, self.timeout))
        return _run_checks(trial, checks, node)


def _checks_by_name(manifest: Manifest) -> dict[str, CheckDefinition]:
    return {check.name: check for check in manifest.checks}


def _definition_for(manifest: Manifest, bad_check: CheckDefinition, bad: Manifest) -> CheckDefinition:
    """Every step runs BAD's definition of a check, unless that definition fits only BAD's image."""
    if _depends_on_image(bad_check, manifest, bad):
        return _checks_by_name(manifest).get(bad_check.name, bad_check)
    return bad_check


def _depends_on_image(check: CheckDefinition, manifest: Manifest, bad: Manifest) -> bool:
    """Whether the check compares an image with its own versions: of the packages, or of an SDK that differs."""
    if check.toolchain:
        return manifest.inventory.sdk != bad.inventory.sdk
    return check.pins is not None


def _run_checks(trial: CheckRun, checks: Sequence[CheckDefinition], node: str | None) -> Observation:
    """The worst result of the checks decides the step."""
    (evidence,) = trial.run_on([node], checks)
    worst = min(evidence.checks, key=lambda result: WORST_FIRST.index(result.status))
    sentences = [worst.detail, worst.cause]
    if worst.status == "not-run":
        sentences.append(worst.remedy)
    seconds = sum(result.seconds or 0 for result in evidence.checks)
    return Observation(
        status=_STATUS_OF_CHECK[worst.status],
        detail=" ".join(sentence for sentence in sentences if sentence),
        check_seconds=seconds or None,
        log=worst.log,
        host=evidence.host.name,
    )


@dataclass(frozen=True)
class Command:
    """Runs the user's command, whose exit code decides."""

    words: Sequence[str]
    timeout: float | None = None

    def validate(self, session: Session, good: Manifest, bad: Manifest) -> None:
        """A command can run in any environment."""

    def ask(self, session: Session, trial: CheckRun, ends: EndRuns, node: str | None) -> Observation:
        # The command runs as a check. A check passes only if it prints something, so the script adds a line.
        script = f"({shlex.join(self.words)}) && echo && echo 'exit status 0'"
        check = CheckDefinition(name="command", run=script, timeout=self.timeout or _COMMAND_TIMEOUT)
        observation = _run_checks(trial, [check], node)
        failed_exit = re.match(r"exit status ([1-9]\d*)", observation.detail)
        if not failed_exit:
            return observation
        # The exit code decides, even if the output matches an error for which the stack blames the host.
        is_skip = int(failed_exit[1]) == _SKIP_EXIT_CODE
        return replace(observation, status="skipped" if is_skip else "failed")


@dataclass(frozen=True)
class Acceptance:
    """Compares each environment with GOOD, as `accept` does. In the first step, GOOD is compared with itself."""

    options: AcceptOptions

    def validate(self, session: Session, good: Manifest, bad: Manifest) -> None:
        validate_workload(good, bad, self.options)

    def ask(self, session: Session, trial: CheckRun, ends: EndRuns, node: str | None) -> Observation:
        host, obstacle = ends.good.look_at_host(node)
        if obstacle:
            return Observation("skipped", f"The workload cannot run here: {obstacle.detail}")
        old = with_shared_memory(ends.good)
        new = with_shared_memory(trial)
        # Groups 3 and 4 only explain a slowdown, so they are left out.
        groups = groups_for(old.manifest, new.manifest, self.options)[:2]
        Rounds(session, old, new, node_for_rounds(host, old.runner), self.options, trial.logs).measure(groups)
        judgement = judge_upgrade(groups, self.options.max_slowdown, self.options.loss_tolerance)
        # The first two reasons are about the speed and the losses. The others would need groups 3 and 4.
        detail = " ".join(judgement.reasons[:2])
        return Observation(_STATUS_OF_VERDICT[judgement.verdict], detail, log=str(trial.logs), host=host.name)
