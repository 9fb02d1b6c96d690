"""test: runs the checks of one environment or several, and appends the evidence."""

from collections.abc import Sequence
from pathlib import Path

from envbuild.results import TestResult
from envbuild.session import Session
from envbuild.workflows.proving import environments, hosts, result
from envbuild.workflows.proving.check_runs import TestOptions as TestOptions


def test(
    session: Session,
    refs: Sequence[str],
    live: str | None,
    engines: Sequence[str],
    options: TestOptions,
    junit: Path | None,
) -> TestResult:
    subjects, listing_error = environments.choose(session, refs, live)
    # The result's shape follows what was asked, so that a script need not know how many environments the REFs name.
    if live is not None or len(refs) > 1:
        tested = environments.test_each(session, subjects, options, engines)
        if junit:
            result.write_junit_of_several(junit, tested, listing_error)
        return result.of_several(tested, listing_error, by_node=options.each_node)

    manifest = subjects[0].manifest
    outcomes = hosts.test_fleet(session, manifest, options, engines)
    if junit:
        result.write_junit_of_one(junit, manifest, outcomes)
    return result.of_one(manifest, outcomes, by_node=options.each_node)
