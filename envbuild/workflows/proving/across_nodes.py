"""Runs one check across several nodes: engines that were named with --node, or nodes that a cluster chooses."""

import random
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from envbuild.checks.runner import CheckRun
from envbuild.errors import BadInput
from envbuild.model.evidence import ACROSS_NODES, Evidence
from envbuild.model.manifest import CheckDefinition, Manifest
from envbuild.runners.runner import Cluster, Runner
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.proving.check_runs import TestOptions, lock_cards, open_check_run, with_access


def run_across_nodes(
    session: Session, manifest: Manifest, options: TestOptions, check: CheckDefinition, runner: Runner
) -> list[Evidence]:
    """Returns the evidence of each node. If a node has no card, it returns only that node's evidence."""
    if isinstance(runner, Cluster):
        records = _run_on_cluster(session, manifest, options, check, runner)
    else:
        records = _run_on_engines(session, manifest, options, check)
    if len(records) == 1:
        return records
    node_names = [record.host.name for record in records]
    return [_with_node_names(record, node_names) for record in records]


def _run_on_cluster(
    session: Session, manifest: Manifest, options: TestOptions, check: CheckDefinition, cluster: Cluster
) -> list[Evidence]:
    check_run = open_check_run(session, cluster, manifest, options)
    check_run = replace(check_run, logs=check_run.logs / "together")
    settings = {"nodes": options.node_count, "port": _random_port()}
    with lock_cards(session, [cluster], manifest):
        return check_run.run_together(options.node_count, check, settings)


def _run_on_engines(
    session: Session, manifest: Manifest, options: TestOptions, check: CheckDefinition
) -> list[Evidence]:
    runners = [session.runner_named(node, options.site) for node in options.nodes]
    settings = {"nodes": len(runners), "address": _master_address(runners, options), "port": _random_port()}
    check_runs = []
    for rank, runner in enumerate(runners):
        check_run = _on_host_network(open_check_run(session, runner, manifest, options))
        check_runs.append(replace(check_run, logs=check_run.logs / f"node-{rank}"))

    def run_rank(rank: int) -> Evidence:
        return check_runs[rank].run([check], settings | {"node": rank})

    with lock_cards(session, runners, manifest):
        for check_run in check_runs:
            _, obstacle = check_run.look_at_host()
            if obstacle:
                # The other nodes would wait for this one until the deadline, and then fail.
                return [check_run.run([check])]
        return in_parallel(run_rank, range(len(runners)), len(runners))


def _master_address(runners: Sequence[Runner], options: TestOptions) -> str:
    """The address at which the other nodes connect to the first node."""
    if options.master_address:
        return options.master_address
    if hostname := urlsplit(runners[0].endpoint).hostname:
        return hostname
    if all(runner.is_local for runner in runners):
        return "127.0.0.1"
    hint = "Give --master-address, or name a remote node first."
    raise BadInput("no-address", "The other nodes need an address at which to reach the first.", hint)


def _random_port() -> int:
    """A port below the range that the kernel gives to outgoing connections, so it is probably free."""
    return random.SystemRandom().randrange(20000, 30000)


def _on_host_network(check_run: CheckRun) -> CheckRun:
    return with_access(check_run, replace(check_run.device_access.access, network="host"))


def _with_node_names(record: Evidence, node_names: list[str]) -> Evidence:
    """Records in the result which nodes ran the check together."""
    (result,) = record.checks
    marked = result.model_copy(update={"data": result.data | {ACROSS_NODES: node_names}})
    return record.model_copy(update={"checks": [marked]})
