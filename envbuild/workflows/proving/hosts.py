"""Runs an environment's checks on one engine, a fleet, each node of a cluster, or across nodes."""

from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.errors import BadInput, EnvbuildError, Refused, Unavailable
from envbuild.model.document import digest_of
from envbuild.model.evidence import Evidence, Host, Result, observations, standing_failures
from envbuild.model.manifest import CheckDefinition, Manifest
from envbuild.model.names import did_you_mean
from envbuild.runners.runner import Cluster, Runner
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.proving import across_nodes
from envbuild.workflows.proving.check_errors import checks_error
from envbuild.workflows.proving.check_runs import TestOptions, holding_cards, keep_evidence, open_check_run
from envbuild.workflows.proving.driver import driver_warnings

_COLLECTIVES = "collectives"
_WORST_FIRST = ("failed", "not-run", "passed")
_ENGINES_AT_ONCE = 16


@dataclass(frozen=True)
class HostOutcome:
    engine: str
    evidence: Evidence | None
    error: EnvbuildError | None
    # Set on a cluster.
    node: str | None = None

    @property
    def label(self) -> str:
        return f"{self.node} of {self.engine}" if self.node else self.engine


def test_fleet(session: Session, manifest: Manifest, options: TestOptions, engines: Sequence[str]) -> list[HostOutcome]:
    """With no engines named, on the default one, or the first node."""
    _selected(manifest, options)

    def on(address: str | None) -> list[HostOutcome]:
        try:
            runner = _runner_for(session, address, options)
            if options.each_node:
                records = _check_each_node(session, manifest, options, runner)
            else:
                records = [run_checks(session, manifest, options, runner)]
        except (Refused, Unavailable) as error:
            if len(engines) < 2:
                raise
            return [HostOutcome(address or "", None, error)]
        return [
            HostOutcome(address or runner.endpoint, one, checks_error(one.checks, required), _node_of(one, runner))
            for one in records
        ]

    # Nodes that could not be had together are an error, like a check that was asked for by name.
    required = [*options.names, *([_COLLECTIVES] if options.node_count > 1 else [])]
    addresses: Sequence[str | None] = engines or options.nodes[:1] or [None]
    with session.using_store():
        return [host for hosts in in_parallel(on, addresses, _ENGINES_AT_ONCE) for host in hosts]


def _runner_for(session: Session, address: str | None, options: TestOptions) -> Runner:
    runner = session.runner_named(address, options.site)
    if isinstance(runner, Cluster) and options.nodes:
        raise BadInput("usage", "--node names one host, not a cluster.", f"Use --engine {address} --nodes N.")
    if not isinstance(runner, Cluster) and (options.each_node or options.node_count):
        message = f"{'--each-node' if options.each_node else '--nodes'} needs a cluster."
        hint = "Give --engine kubernetes:// or slurm://. For single hosts, repeat --engine or --node."
        raise BadInput("usage", message, hint)
    return runner


def _node_of(evidence: Evidence, runner: Runner) -> str | None:
    """A job that got no node has the cluster's own name."""
    return evidence.host.name if evidence.host.name != runner.name else None


def _selected(manifest: Manifest, options: TestOptions) -> list[CheckDefinition]:
    known = [check.name for check in manifest.checks]
    implied = [_COLLECTIVES] if options.nodes or options.node_count else []
    for name in [*options.names, *implied]:
        if name not in known:
            raise BadInput("unknown-check", f"{manifest.label} has no check '{name}'.", f"{did_you_mean(name, known)}.")
    if not manifest.inventory.interpreter:
        raise Refused("no-python", f"{manifest.label} has no Python to run checks.", "Capture it again with --python.")
    names = options.names or [
        check.name for check in manifest.checks if options.full or not check.optional or check.name in implied
    ]
    timeout = {"timeout": options.timeout} if options.timeout else {}
    return [check.model_copy(update=timeout) for check in manifest.checks if check.name in names]


def _check_each_node(session: Session, manifest: Manifest, options: TestOptions, cluster: Runner) -> list[Evidence]:
    assert isinstance(cluster, Cluster)
    seen = session.ledger.evidence(manifest.id)
    check_run = open_check_run(session, cluster, manifest, options)
    nodes = cluster.nodes(check_run.device_access.access)
    title = f"{manifest.cell}: checking {len(nodes)} nodes of {cluster.name}"
    with session.progress.task(title), holding_cards(session, [cluster], manifest):
        records = [record.after(seen) for record in check_run.run_on(nodes, _selected(manifest, options))]
    keep_evidence(session, cluster, manifest, records)
    for record in records:
        _warn_of_driver(session, manifest, record)
    return records


def run_checks(session: Session, manifest: Manifest, options: TestOptions, runner: Runner) -> Evidence:
    checks = _selected(manifest, options)
    spans_nodes = len(options.nodes) > 1 or options.node_count > 1
    across = [check for check in checks if check.name == _COLLECTIVES and spans_nodes]
    here = [check for check in checks if check not in across]
    seen = session.ledger.evidence(manifest.id)
    check_run = open_check_run(session, runner, manifest, options)
    alone, together = [], []
    with session.progress.task(f"{manifest.cell}: checking on {runner.name}"):
        if here:
            with holding_cards(session, [runner], manifest):
                alone = [check_run.run(here).after(seen)]
            keep_evidence(session, runner, manifest, alone)
        if across:
            try:
                records = _across_nodes(session, manifest, options, across[0], runner)
            except EnvbuildError:
                _warn_of_failures(session, alone)
                raise
            together = [record.after(seen) for record in records]
            keep_evidence(session, runner, manifest, together)
    # Each node's result is kept under that node's name. The caller is given the worst of them.
    shown = [*alone, *sorted(together, key=lambda record: _WORST_FIRST.index(record.checks[0].status))[:1]]
    evidence = shown[0].model_copy(update={"checks": [result for record in shown for result in record.checks]})
    _warn_of_driver(session, manifest, evidence)
    return evidence


def _across_nodes(
    session: Session, manifest: Manifest, options: TestOptions, check: CheckDefinition, runner: Runner
) -> list[Evidence]:
    if isinstance(runner, Cluster):
        return across_nodes.on_cluster(session, manifest, options, check, runner)
    return across_nodes.on_engines(session, manifest, options, check)


def _warn_of_driver(session: Session, manifest: Manifest, evidence: Evidence) -> None:
    for warning in driver_warnings(manifest, evidence.host):
        session.progress.warn(warning)


def _warn_of_failures(session: Session, records: Sequence[Evidence]) -> None:
    for failure in observations(records, "failed"):
        session.progress.warn(f"{failure}.")


def passed_here(session: Session, manifest: Manifest, options: TestOptions, runner: Runner) -> list[Result] | None:
    """The earlier results, if every check has passed with this driver, device and runtime."""
    evidence = session.ledger.evidence(manifest.id)
    if not evidence:
        return None
    check_run = open_check_run(session, runner, manifest, options)
    if check_run.device_access.obstacle:
        return None

    def look() -> Host | None:
        with holding_cards(session, [runner] if manifest.run.reader else [], manifest):
            host, obstacle = check_run.look_at_host()
        return None if obstacle else host

    host = session.once.do(("host", digest_of(manifest.run.compact()), check_run.device_access.access.resource), look)
    if not host:
        return None
    like_here = [record for record in evidence if record.host.is_like(host)]
    results = {one.result.name: one.result for one in observations(like_here, "passed")}
    for failure in standing_failures(evidence):
        if failure.host.name == host.name and failure.host.driver in (None, host.driver):
            results.pop(failure.result.name, None)
    names = [check.name for check in _selected(manifest, options)]
    return [results[name] for name in names] if results.keys() >= set(names) else None
