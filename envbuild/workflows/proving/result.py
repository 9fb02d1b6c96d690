"""Turns the outcomes on each host into the result of `test`, and into its JUnit file."""

from collections.abc import Sequence
from pathlib import Path

from envbuild.errors import EnvbuildError, Refused, overall_error
from envbuild.model.evidence import Host, Result, Status
from envbuild.model.manifest import Manifest
from envbuild.results import EnvironmentResult, HostCheck, HostResult, TestResult
from envbuild.workflows import as_results
from envbuild.workflows.formats.junit import Suite, write_junit
from envbuild.workflows.proving.check_errors import WORST_FIRST
from envbuild.workflows.proving.environments import TestedEnvironment
from envbuild.workflows.proving.hosts import HostOutcome


def result_of_one(manifest: Manifest, outcomes: Sequence[HostOutcome], *, by_node: bool) -> TestResult:
    return TestResult(
        manifest=manifest.id,
        checks=_all_checks(outcomes),
        hosts=[_host_result(outcome, _status_by_error(outcome)) for outcome in outcomes],
        labels=as_results.labels(manifest),
        error=_error(outcomes, by_node),
    )


def result_of_several(
    tested: Sequence[TestedEnvironment], listing_error: EnvbuildError | None, *, by_node: bool
) -> TestResult:
    labels = as_results.labels(*(environment.manifest for environment in tested))
    environments = [_environment_result(environment, by_node) for environment in tested]
    errors = [(labels[environment.manifest], environment.error) for environment in environments]
    error = listing_error or overall_error(errors, "environments")
    return TestResult(environments=environments, labels=labels, error=error)


def _environment_result(tested: TestedEnvironment, by_node: bool) -> EnvironmentResult:
    manifest = tested.manifest
    hosts = [_host_result(outcome, _status_by_checks(outcome)) for outcome in tested.hosts]
    return EnvironmentResult(
        manifest=manifest.id,
        name=manifest.name,
        cell=manifest.cell,
        refs=tested.refs,
        result=min((host.result for host in hosts), key=WORST_FIRST.index),
        error=_error(tested.hosts, by_node),
        checks=_all_checks(tested.hosts),
        hosts=hosts,
    )


def _error(outcomes: Sequence[HostOutcome], by_node: bool) -> EnvbuildError | None:
    if len(outcomes) == 1:
        return outcomes[0].error
    errors = [(outcome.label, outcome.error) for outcome in outcomes]
    return overall_error(errors, "nodes" if by_node else "hosts")


def _status_by_error(outcome: HostOutcome) -> Status:
    """When one environment is tested, a host's status agrees with the exit code."""
    if not outcome.error:
        return "passed"
    return "failed" if isinstance(outcome.error, Refused) else "not-run"


def _status_by_checks(outcome: HostOutcome) -> Status:
    """When several environments are tested, only a failed check fails a host.

    Such a test is run to judge a driver. Another error, such as a missing image, says nothing about the driver.
    """
    if outcome.evidence and outcome.evidence.failures:
        return "failed"
    return "not-run" if outcome.error else "passed"


def _host_result(outcome: HostOutcome, status: Status) -> HostResult:
    fields = outcome.evidence.as_json() if outcome.evidence else {**Host().as_json(), "checks": []}
    fields |= _location(outcome)
    fields |= {"result": status, "ok": not outcome.error, "error": outcome.error}
    return HostResult.from_json(fields)


def _location(outcome: HostOutcome) -> dict[str, str | None]:
    return {"engine": outcome.engine, "node": outcome.node}


def _all_checks(outcomes: Sequence[HostOutcome]) -> list[HostCheck]:
    checks = []
    for outcome in outcomes:
        for result in _check_results(outcome):
            checks.append(HostCheck.from_json(result.as_json() | _location(outcome)))
    return checks


def _check_results(outcome: HostOutcome) -> list[Result]:
    """If no check ran on the host, its error is shown as a check named `engine`."""
    if outcome.evidence:
        return outcome.evidence.checks
    return [Result(name="engine", status="not-run", detail=str(outcome.error))]


def write_junit_of_one(path: Path, manifest: Manifest, outcomes: Sequence[HostOutcome]) -> None:
    write_junit(path, _suites(manifest.cell, outcomes))


def write_junit_of_several(
    path: Path, tested: Sequence[TestedEnvironment], listing_error: EnvbuildError | None
) -> None:
    suites = []
    for environment in tested:
        # The label has the manifest's id. A release and its rollback target may be of the same cell.
        suites += _suites(environment.manifest.label, environment.hosts)
    if listing_error:
        suites.append(Suite("--live", [Result(name="records", status="failed", detail=listing_error.message)]))
    write_junit(path, suites)


def _suites(name: str, outcomes: Sequence[HostOutcome]) -> list[Suite]:
    return [Suite(f"{name} on {outcome.label}", _check_results(outcome)) for outcome in outcomes]
