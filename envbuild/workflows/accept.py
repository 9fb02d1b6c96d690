"""accept: runs one workload in the old and the new environment, and says whether the upgrade may go ahead."""

from pathlib import Path

from envbuild.checks.runner import CheckRun
from envbuild.model.acceptance import judge_upgrade
from envbuild.model.evidence import Host
from envbuild.model.manifest import Manifest
from envbuild.model.settings import ACCEPT_CHECK
from envbuild.results import AcceptResult
from envbuild.runners.runner import Runner
from envbuild.session import Session
from envbuild.workflows.accepting.groups import groups_for
from envbuild.workflows.accepting.options import AcceptOptions as AcceptOptions
from envbuild.workflows.accepting.result import Comparison, accept_result, as_evidence
from envbuild.workflows.accepting.rounds import Rounds, node_for_rounds
from envbuild.workflows.accepting.sheet import write_sheet
from envbuild.workflows.accepting.workload import no_device_error, validate_workload, with_shared_memory
from envbuild.workflows.proving.check_runs import TestOptions, lock_cards, open_check_run, record_evidence, with_mounts
from envbuild.workflows.reading.refs import resolve


def accept(session: Session, old_ref: str, new_ref: str, options: AcceptOptions) -> AcceptResult:
    old = resolve(session, old_ref)
    new = resolve(session, new_ref)
    validate_workload(old, new, options)
    earlier_evidence = session.ledger.evidence(new.id)
    with session.using_store():
        runner = session.runner_named(options.engine, options.site)
        comparison = _compare(session, runner, old, new, options)
    record_evidence(session, runner, new, [as_evidence(comparison).after(earlier_evidence)])

    report = (options.report or Path(f"accept-{old.id[:12]}-{new.id[:12]}.html")).absolute()
    write_sheet(session, report, comparison)
    return accept_result(comparison, report)


def _compare(session: Session, runner: Runner, old: Manifest, new: Manifest, options: AcceptOptions) -> Comparison:
    old_run = _open(session, runner, old, options)
    new_run = _open(session, runner, new, options)
    groups = groups_for(old, new, options)
    logs = session.logs / ACCEPT_CHECK
    with lock_cards(session, [runner], new):
        node = node_for_rounds(_require_device(old_run, node=None), runner)
        host = _require_device(new_run, node)
        Rounds(session, old_run, new_run, node, options, logs).measure(groups)
    judgement = judge_upgrade(groups, options.max_slowdown, options.loss_tolerance)
    return Comparison(old=old, new=new, host=host, groups=groups, judgement=judgement, workload=options.run, logs=logs)


def _open(session: Session, runner: Runner, manifest: Manifest, options: AcceptOptions) -> CheckRun:
    check_run = open_check_run(session, runner, manifest, TestOptions(options.device_request))
    return with_shared_memory(with_mounts(check_run, options.mounts))


def _require_device(check_run: CheckRun, node: str | None) -> Host:
    """Returns the host that the environment's container sees. It is an error if the container gets no card."""
    host, obstacle = check_run.look_at_host(node)
    if obstacle:
        raise no_device_error(obstacle.detail, obstacle.remedy)
    return host
