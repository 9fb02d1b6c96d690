"""Checks the image that a render has built for a cell."""

from envbuild.checks.pins import judge_pins
from envbuild.model.document import now
from envbuild.model.evidence import Evidence, Host
from envbuild.workflows.proving.check_errors import checks_error
from envbuild.workflows.proving.earlier_passes import earlier_passes
from envbuild.workflows.proving.hosts import run_checks
from envbuild.workflows.rendering.locker import Locker
from envbuild.workflows.rendering.options import RenderOptions
from envbuild.workflows.rendering.outcome import CellOutcome


def check_cell(locker: Locker, options: RenderOptions, outcome: CellOutcome) -> None:
    if options.no_test:
        _compare_with_lock(locker, outcome)
        return

    session = locker.session
    manifest = outcome.manifest
    assert manifest
    runner = session.runner_named(options.engine, options.test.site)
    results = earlier_passes(session, manifest, options.test, runner)
    if not results:
        results = run_checks(session, manifest, options.test, runner).checks
    outcome.checks = results
    outcome.error = checks_error(results)
    if any(result.status == "failed" for result in results):
        outcome.status = "failed"


def _compare_with_lock(locker: Locker, outcome: CellOutcome) -> None:
    """With --no-test, the inventory must still match the lock. This is the `pins` check, without a container."""
    session = locker.session
    manifest = outcome.manifest
    assert manifest
    pins = manifest.checks[0].pins
    assert pins
    result = judge_pins(pins, manifest.inventory, manifest.inventory)
    error = checks_error([result])
    # Only a failure is recorded. A pass would claim that the image was tested.
    if error:
        evidence = Evidence(manifest=manifest.id, time=now(), host=Host(name=session.engine.name), checks=[result])
        session.ledger.add_evidence([evidence])
        outcome.checks = [result]
        outcome.fail(error, locker.foundations.log(outcome.spec))
