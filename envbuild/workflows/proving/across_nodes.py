"""Runs `collectives` across nodes: engines that were named one by one, or nodes that a cluster chooses."""

import random
from dataclasses import replace
from urllib.parse import urlsplit

from envbuild.errors import BadInput
from envbuild.model.evidence import ACROSS_NODES, Evidence
from envbuild.model.manifest import CheckDefinition, Manifest
from envbuild.runners.runner import Cluster
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.proving.check_runs import TestOptions, holding_cards, open_check_run


def on_cluster(
    session: Session, manifest: Manifest, options: TestOptions, check: CheckDefinition, cluster: Cluster
) -> list[Evidence]:
    check_run = open_check_run(session, cluster, manifest, options)
    check_run = replace(check_run, logs=check_run.logs / "together")
    with holding_cards(session, [cluster], manifest):
        records = check_run.run_together(options.node_count, check, {"nodes": options.node_count, "port": _port()})
    return _marked_as_across(records)


def on_engines(session: Session, manifest: Manifest, options: TestOptions, check: CheckDefinition) -> list[Evidence]:
    runners = [session.runner_named(node, options.site) for node in options.nodes]
    address = options.master_address or urlsplit(runners[0].endpoint).hostname
    if not address and not all(runner.is_local for runner in runners):
        hint = "Give --master-address, or name a remote node first."
        raise BadInput("no-address", "The other nodes need an address at which to reach the first.", hint)
    given = {"nodes": len(runners), "address": address or "127.0.0.1", "port": _port()}
    check_runs = []
    for node, runner in enumerate(runners):
        check_run = open_check_run(session, runner, manifest, options)
        device_access = replace(check_run.device_access, access=replace(check_run.device_access.access, network="host"))
        check_runs.append(replace(check_run, device_access=device_access, logs=check_run.logs / f"node-{node}"))
    with holding_cards(session, runners, manifest):
        for check_run in check_runs:
            # The others would wait for a node with no card until the deadline, and then fail.
            if check_run.look_at_host()[1]:
                return [check_run.run([check])]
        records = in_parallel(
            lambda node: check_runs[node].run([check], given | {"node": node}), range(len(check_runs)), len(check_runs)
        )
    return _marked_as_across(records)


def _port() -> int:
    """Below the range from which the system picks ports."""
    return random.randrange(20000, 30000)


def _marked_as_across(records: list[Evidence]) -> list[Evidence]:
    if len(records) == 1:
        # One node had no card, so nothing ran across nodes.
        return records
    nodes = [record.host.name for record in records]
    marked = []
    for record in records:
        (result,) = record.checks
        across = result.model_copy(update={"data": result.data | {ACROSS_NODES: nodes}})
        marked.append(record.model_copy(update={"checks": [across]}))
    return marked
