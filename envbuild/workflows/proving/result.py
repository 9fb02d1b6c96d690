"""Turns the outcomes on each host into the result of `test`, and into its JUnit file."""

from collections.abc import Sequence
from pathlib import Path

from envbuild.errors import EnvbuildError, Refused, overall_error
from envbuild.model.evidence import Host, Result, Status
from envbuild.model.manifest import Manifest
from envbuild.results import EnvironmentResult, HostCheck, HostResult, TestResult
from envbuild.workflows import as_results
from envbuild.workflows.formats.junit import write_junit
from envbuild.workflows.proving.environments import Tested
from envbuild.workflows.proving.hosts import HostOutcome

_WORST_FIRST = ("failed", "not-run", "passed")


def of_one(manifest: Manifest, outcomes: Sequence[HostOutcome], *, by_node: bool) -> TestResult:
    return TestResult(
        manifest=manifest.id,
        checks=_all_checks(outcomes),
        hosts=[_host_result(outcome, _status_by_error(outcome)) for outcome in outcomes],
        labels=as_results.labels(manifest),
        error=_error(outcomes, by_node),
    )


def of_several(tested: Sequence[Tested], listing_error: EnvbuildError | None, *, by_node: bool) -> TestResult:
    labels = as_results.labels(*(one.subject.manifest for one in tested))
    environments = [_environment_result(one, by_node) for one in tested]
    errors = [(labels[environment.manifest], environment.error) for environment in environments]
    return TestResult(
        environments=environments, labels=labels, error=listing_error or overall_error(errors, "environments")
    )


def _environment_result(tested: Tested, by_node: bool) -> EnvironmentResult:
    manifest = tested.subject.manifest
    hosts = [_host_result(outcome, _status_by_checks(outcome)) for outcome in tested.hosts]
    return EnvironmentResult(
        manifest=manifest.id,
        name=manifest.name,
        cell=manifest.cell,
        refs=tested.subject.refs,
        result=min((host.result for host in hosts), key=_WORST_FIRST.index),
        error=_error(tested.hosts, by_node),
        checks=_all_checks(tested.hosts),
        hosts=hosts,
    )


def _error(outcomes: Sequence[HostOutcome], by_node: bool) -> EnvbuildError | None:
    if len(outcomes) == 1:
        return outcomes[0].error
    return overall_error([(outcome.label, outcome.error) for outcome in outcomes], "nodes" if by_node else "hosts")


def _status_by_error(outcome: HostOutcome) -> Status:
    """For one environment, a host's status agrees with the exit code."""
    if not outcome.error:
        return "passed"
    return "failed" if isinstance(outcome.error, Refused) else "not-run"


def _status_by_checks(outcome: HostOutcome) -> Status:
    """Several environments are tested to judge a driver, and a missing image says nothing about the driver."""
    if outcome.evidence and outcome.evidence.failures:
        return "failed"
    return "not-run" if outcome.error else "passed"


def _host_result(outcome: HostOutcome, status: Status) -> HostResult:
    evidence = outcome.evidence.as_json() if outcome.evidence else Host().as_json() | {"checks": []}
    where = {"engine": outcome.engine, "node": outcome.node}
    return HostResult.from_json(evidence | where | {"result": status, "ok": not outcome.error, "error": outcome.error})


def _all_checks(outcomes: Sequence[HostOutcome]) -> list[HostCheck]:
    checks = []
    for outcome in outcomes:
        where = {"engine": outcome.engine, "node": outcome.node}
        checks += [HostCheck.from_json(result.as_json() | where) for result in _check_results(outcome)]
    return checks


def _check_results(outcome: HostOutcome) -> list[Result]:
    if outcome.evidence:
        return outcome.evidence.checks
    return [Result(name="engine", status="not-run", detail=str(outcome.error))]


def write_junit_of_one(path: Path, manifest: Manifest, outcomes: Sequence[HostOutcome]) -> None:
    write_junit(path, [(f"{manifest.cell} on {outcome.label}", _check_results(outcome)) for outcome in outcomes])


def write_junit_of_several(path: Path, tested: Sequence[Tested], listing_error: EnvbuildError | None) -> None:
    """A suite has the manifest's id in its name, since a release and its rollback target may be of one cell."""
    suites = []
    for one in tested:
        for outcome in one.hosts:
            suites.append((f"{one.subject.manifest.label} on {outcome.label}", _check_results(outcome)))
    if listing_error:
        suites.append(("--live", [Result(name="records", status="failed", detail=listing_error.message)]))
    write_junit(path, suites)
