"""Runs an environment's checks on one runner or several, and records the evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.checks.runner import CheckRun
from envbuild.errors import BadInput, EnvbuildError, Refused, Unavailable
from envbuild.model.evidence import Evidence, observations
from envbuild.model.manifest import CheckDefinition, Manifest
from envbuild.runners.runner import Cluster, Runner
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.proving.across_nodes import run_across_nodes
from envbuild.workflows.proving.check_errors import WORST_FIRST, checks_error
from envbuild.workflows.proving.check_runs import TestOptions, lock_cards, open_check_run, record_evidence
from envbuild.workflows.proving.driver import driver_warnings
from envbuild.workflows.proving.selection import COLLECTIVES, selected_checks

_ENGINES_AT_ONCE = 16


@dataclass(frozen=True)
class HostOutcome:
    engine: str
    # This is None if an error stopped the test before any check ran.
    evidence: Evidence | None
    error: EnvbuildError | None
    # This is set only on a cluster.
    node: str | None = None

    @property
    def label(self) -> str:
        return f"{self.node} of {self.engine}" if self.node else self.engine


def addresses_to_test(engines: Sequence[str], options: TestOptions) -> Sequence[str | None]:
    """The addresses from --engine, or else the first --node, or else None for the default engine."""
    if engines:
        return engines
    if options.nodes:
        return [options.nodes[0]]
    return [None]


def test_on_engines(
    session: Session, manifest: Manifest, options: TestOptions, engines: Sequence[str]
) -> list[HostOutcome]:
    """Tests on all the engines in parallel. If there are several, an error on one is only that engine's outcome."""
    # A mistyped check name is reported before any engine is opened.
    selected_checks(manifest, options)

    def test_on(address: str | None) -> list[HostOutcome]:
        try:
            return _test_on_engine(session, manifest, options, address)
        except (Refused, Unavailable) as error:
            if len(engines) < 2:
                raise
            return [HostOutcome(address or "", evidence=None, error=error)]

    with session.using_store():
        by_engine = in_parallel(test_on, addresses_to_test(engines, options), _ENGINES_AT_ONCE)
    return [outcome for outcomes in by_engine for outcome in outcomes]


def _test_on_engine(
    session: Session, manifest: Manifest, options: TestOptions, address: str | None
) -> list[HostOutcome]:
    runner = _open_runner(session, address, options)
    if options.each_node:
        assert isinstance(runner, Cluster)
        records = _check_each_node(session, manifest, options, runner)
    else:
        records = [run_checks(session, manifest, options, runner)]

    outcomes = []
    for evidence in records:
        error = checks_error(evidence.checks, _required_checks(options))
        outcomes.append(HostOutcome(address or runner.endpoint, evidence, error, _node_name(evidence, runner)))
    return outcomes


def _open_runner(session: Session, address: str | None, options: TestOptions) -> Runner:
    runner = session.runner_named(address, options.site)
    if isinstance(runner, Cluster):
        if options.nodes:
            raise BadInput("usage", "--node names one host, not a cluster.", f"Use --engine {address} --nodes N.")
    elif options.each_node or options.node_count:
        flag = "--each-node" if options.each_node else "--nodes"
        hint = "Give --engine kubernetes:// or slurm://. For single hosts, repeat --engine or --node."
        raise BadInput("usage", f"{flag} needs a cluster.", hint)
    return runner


def _required_checks(options: TestOptions) -> list[str]:
    """The checks that the user asked for. It is an error if one of them does not run, even if it is optional."""
    required = list(options.names)
    if options.node_count > 1:
        required.append(COLLECTIVES)
    return required


def _node_name(evidence: Evidence, runner: Runner) -> str | None:
    """Evidence has the runner's own name if it is from an engine, or from a job that got no node."""
    return evidence.host.name if evidence.host.name != runner.name else None


def _check_each_node(session: Session, manifest: Manifest, options: TestOptions, cluster: Cluster) -> list[Evidence]:
    earlier = session.ledger.evidence(manifest.id)
    check_run = open_check_run(session, cluster, manifest, options)
    nodes = cluster.nodes(check_run.device_access.access)
    title = f"{manifest.cell}: checking {len(nodes)} nodes of {cluster.name}"
    with session.progress.task(title), lock_cards(session, [cluster], manifest):
        records = check_run.run_on(nodes, selected_checks(manifest, options))
    records = _record(session, check_run, records, earlier)
    for evidence in records:
        _warn_of_driver(session, manifest, evidence)
    return records


def run_checks(session: Session, manifest: Manifest, options: TestOptions, runner: Runner) -> Evidence:
    """Runs the checks on one runner, and `collectives` across nodes if that was asked for.

    Each node's evidence is recorded under that node's name. The evidence that is returned is a summary.
    """
    checks = selected_checks(manifest, options)
    multi_node_check = _multi_node_check(checks, options)
    single_node_checks = [check for check in checks if check != multi_node_check]
    earlier = session.ledger.evidence(manifest.id)
    check_run = open_check_run(session, runner, manifest, options)

    to_summarize = []
    with session.progress.task(f"{manifest.cell}: checking on {runner.name}"):
        if single_node_checks:
            with lock_cards(session, [runner], manifest):
                evidence = check_run.run(single_node_checks)
            to_summarize += _record(session, check_run, [evidence], earlier)
        if multi_node_check:
            try:
                by_node = run_across_nodes(session, manifest, options, multi_node_check, runner)
            except EnvbuildError:
                # This error ends the command, and would hide the failures that were found before it.
                _warn_of_failures(session, to_summarize)
                raise
            by_node = _record(session, check_run, by_node, earlier)
            to_summarize.append(_worst_node(by_node))

    results = [result for record in to_summarize for result in record.checks]
    summary = to_summarize[0].model_copy(update={"checks": results})
    _warn_of_driver(session, manifest, summary)
    return summary


def _multi_node_check(checks: Sequence[CheckDefinition], options: TestOptions) -> CheckDefinition | None:
    if len(options.nodes) < 2 and options.node_count < 2:
        return None
    for check in checks:
        if check.name == COLLECTIVES:
            return check
    return None


def _record(
    session: Session, check_run: CheckRun, records: Sequence[Evidence], earlier: Sequence[Evidence]
) -> list[Evidence]:
    """Marks in each record which `earlier` failures it clears, and stores the records."""
    marked = [record.after(earlier) for record in records]
    record_evidence(session, check_run.runner, check_run.manifest, marked)
    return marked


def _worst_node(by_node: Sequence[Evidence]) -> Evidence:
    return min(by_node, key=lambda record: WORST_FIRST.index(record.checks[0].status))


def _warn_of_driver(session: Session, manifest: Manifest, evidence: Evidence) -> None:
    for warning in driver_warnings(manifest, evidence.host):
        session.progress.warn(warning)


def _warn_of_failures(session: Session, records: Sequence[Evidence]) -> None:
    for failure in observations(records, "failed"):
        session.progress.warn(f"{failure}.")
