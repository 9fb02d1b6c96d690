"""Finds the evidence that lets `render` skip the checks of an unchanged environment."""

from collections.abc import Sequence

from envbuild.checks.runner import CheckRun
from envbuild.model.document import digest_of
from envbuild.model.evidence import Evidence, Host, Result, observations, standing_failures
from envbuild.model.manifest import Manifest
from envbuild.runners.runner import Runner
from envbuild.session import Session
from envbuild.workflows.proving.check_runs import TestOptions, lock_cards, open_check_run
from envbuild.workflows.proving.selection import selected_checks


def earlier_passes(session: Session, manifest: Manifest, options: TestOptions, runner: Runner) -> list[Result] | None:
    """Returns the earlier results, if every check has passed with the runner's present driver, card and runtime."""
    evidence = session.ledger.evidence(manifest.id)
    if not evidence:
        return None
    host = _usable_host(session, open_check_run(session, runner, manifest, options))
    if not host:
        return None
    passes = _passes_valid_on(host, evidence)
    names = [check.name for check in selected_checks(manifest, options)]
    if any(name not in passes for name in names):
        return None
    return [passes[name] for name in names]


def _usable_host(session: Session, check_run: CheckRun) -> Host | None:
    """The host with its driver and cards, or None if a container cannot use the cards."""
    if check_run.device_access.obstacle:
        return None
    manifest = check_run.manifest

    def look() -> Host | None:
        runners = [check_run.runner] if manifest.run.reader else []
        with lock_cards(session, runners, manifest):
            host, obstacle = check_run.look_at_host()
        return None if obstacle else host

    # Cells that get their cards in the same way would see the same host, so one container looks for all of them.
    key = ("host", digest_of(manifest.run.compact()), check_run.device_access.access.resource)
    return session.once.do(key, look)


def _passes_valid_on(host: Host, evidence: Sequence[Evidence]) -> dict[str, Result]:
    """The passes on hosts like this one, by check name. A check with an open failure on this host is left out."""
    similar = [record for record in evidence if record.host.is_like(host)]
    passes = {passed.result.name: passed.result for passed in observations(similar, "passed")}
    for failure in standing_failures(evidence):
        if failure.host.name == host.name and failure.host.driver in (None, host.driver):
            passes.pop(failure.result.name, None)
    return passes
