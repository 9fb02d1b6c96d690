"""What bisect asks of each environment: a check, the user's command, or the acceptance run. None leaves evidence."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from envbuild.bisection.search import StepStatus
from envbuild.checks.runner import CheckRun
from envbuild.errors import BadInput, Refused
from envbuild.model.evidence import Result
from envbuild.model.manifest import CheckDefinition, Manifest
from envbuild.model.names import did_you_mean
from envbuild.session import Session
from envbuild.workflows import accept

_COMMAND_TIMEOUT = 1800
# As for `git bisect run`.
_CANNOT_TELL = 125
_OF_CHECK: dict[str, StepStatus] = {"failed": "failed", "not-run": "skipped", "passed": "passed"}
_OF_ACCEPTANCE: dict[str, StepStatus] = {"rejected": "failed", "inconclusive": "skipped", "accepted": "passed"}


@dataclass(frozen=True)
class Observation:
    status: StepStatus
    detail: str
    check_seconds: float | None = None
    log: str | None = None
    # The name of the host or node that it ran on.
    host: str | None = None


class Question(Protocol):
    """Its `repr` is part of the key under which a search is resumed."""

    def prepare(self, session: Session, good: Manifest, bad: Manifest) -> None:
        """Refuses ends that it cannot be asked of."""

    def ask(
        self, session: Session, check_run: CheckRun, good: CheckRun, bad: Manifest, node: str | None
    ) -> Observation: ...


@dataclass(frozen=True)
class Checks:
    names: Sequence[str]
    timeout: float | None = None

    def prepare(self, session: Session, good: Manifest, bad: Manifest) -> None:
        old, new = _by_name(good), _by_name(bad)
        for name in self.names:
            if name not in new:
                raise BadInput("unknown-check", f"{bad.label} has no check '{name}'.", f"{did_you_mean(name, new)}.")
            if old.get(name) != new[name] and not _goes_with_image(new[name], good, bad):
                session.progress.warn(f"GOOD does not define {name} as BAD does. Every step runs BAD's {name}.")

    def ask(
        self, session: Session, check_run: CheckRun, good: CheckRun, bad: Manifest, node: str | None
    ) -> Observation:
        own, checks = _by_name(check_run.manifest), []
        for check in (check for check in bad.checks if check.name in self.names):
            chosen = own.get(check.name, check) if _goes_with_image(check, check_run.manifest, bad) else check
            checks.append(chosen.model_copy(update={"timeout": self.timeout or chosen.timeout}))
        (evidence,) = check_run.run_on([node], checks)
        return _worst(evidence.checks, evidence.host.name)


def _by_name(manifest: Manifest) -> dict[str, CheckDefinition]:
    return {check.name: check for check in manifest.checks}


def _goes_with_image(check: CheckDefinition, manifest: Manifest, bad: Manifest) -> bool:
    """Such a check holds each image to its own versions. Any other must be the same in every step."""
    if check.toolchain:
        return manifest.inventory.sdk != bad.inventory.sdk
    return check.pins is not None


def _worst(results: Sequence[Result], host: str) -> Observation:
    worst = min(results, key=lambda result: list(_OF_CHECK).index(result.status))
    remedy = worst.remedy if worst.status == "not-run" else None
    detail = " ".join(filter(None, (worst.detail, worst.cause, remedy)))
    seconds = sum(result.seconds or 0 for result in results)
    return Observation(_OF_CHECK[worst.status], detail, seconds or None, worst.log, host)


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    timeout: float | None = None

    def prepare(self, session: Session, good: Manifest, bad: Manifest) -> None:
        """Any environment can be asked."""

    def ask(
        self, session: Session, check_run: CheckRun, good: CheckRun, bad: Manifest, node: str | None
    ) -> Observation:
        # A check must print something to pass, and a command need not.
        script = f"({shlex.join(self.words)}) && echo && echo 'exit status 0'"
        check = CheckDefinition(name="command", run=script, timeout=self.timeout or _COMMAND_TIMEOUT)
        (evidence,) = check_run.run_on([node], [check])
        seen = _worst(evidence.checks, evidence.host.name)
        if ending := re.match(r"exit status ([1-9]\d*)", seen.detail):
            # Even where a stack would blame the host for what it printed.
            return replace(seen, status="skipped" if int(ending[1]) == _CANNOT_TELL else "failed")
        return seen


@dataclass(frozen=True)
class Acceptance:
    """Each environment against GOOD, and GOOD against itself."""

    options: accept.AcceptOptions

    def prepare(self, session: Session, good: Manifest, bad: Manifest) -> None:
        accept.validate(good, bad, self.options)

    def ask(
        self, session: Session, check_run: CheckRun, good: CheckRun, bad: Manifest, node: str | None
    ) -> Observation:
        host, obstacle = good.look_at_host(node)
        if obstacle:
            return Observation("skipped", f"The workload cannot run here: {obstacle.detail}")
        old, new = accept.for_workload(good), accept.for_workload(check_run)
        judgement = accept.compare_once(session, old, new, accept.node_of(host, good.runner), self.options)
        # The other reasons say where a slowdown lies, which takes the groups that were left out.
        detail = " ".join(judgement.reasons[:2])
        return Observation(_OF_ACCEPTANCE[judgement.verdict], detail, log=str(check_run.logs), host=host.name)


def require_python(manifest: Manifest) -> None:
    if not manifest.inventory.interpreter:
        raise Refused("no-python", f"{manifest.label} has no Python to run checks.", "Capture it again with --python.")
