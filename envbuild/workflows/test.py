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
    chosen = environments.choose(session, refs, live)
    # The shape of the result depends on the arguments alone. A script need not know if two REFs name one environment.
    if live is not None or len(refs) > 1:
        tested = environments.test_each(session, chosen.environments, options, engines)
        if junit:
            result.write_junit_of_several(junit, tested, chosen.listing_error)
        return result.result_of_several(tested, chosen.listing_error, by_node=options.each_node)

    manifest = chosen.environments[0].manifest
    outcomes = hosts.test_on_engines(session, manifest, options, engines)
    if junit:
        result.write_junit_of_one(junit, manifest, outcomes)
    return result.result_of_one(manifest, outcomes, by_node=options.each_node)
