"""accept: runs one workload in the old and the new environment, and says whether the upgrade may go ahead."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from envbuild import files, results, tasks
from envbuild.checks.resident import Resident
from envbuild.checks.runner import CheckRun
from envbuild.checks.steps import Plan, Step
from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model.acceptance import Group, Judgement, Round, is_too_noisy, judge_upgrade
from envbuild.model.document import now
from envbuild.model.evidence import Evidence, Host, Result, Status
from envbuild.model.manifest import Manifest
from envbuild.model.proving import Framework
from envbuild.model.settings import ACCEPT_CHECK
from envbuild.runners.options import DeviceRequest, Site
from envbuild.runners.runner import Cluster, Runner
from envbuild.session import Session
from envbuild.stacks.readers import diagnose
from envbuild.workflows.accepting.sheet import Sheet, write_sheet
from envbuild.workflows.proving.check_runs import TestOptions, lock_cards, open_check_run, record_evidence
from envbuild.workflows.reading.difference import difference
from envbuild.workflows.reading.records import held_by_releases
from envbuild.workflows.reading.refs import resolve

_MOST_OUTPUT = 4 << 20
# Rounds are slow where each has to start Python anew.
_QUICK_ROUNDS, _SLOW_ROUNDS = 20, 6
_STATUS: dict[str, Status] = {"accepted": "passed", "rejected": "failed", "inconclusive": "not-run"}


@dataclass(frozen=True)
class AcceptOptions:
    device_request: DeviceRequest = field(default_factory=DeviceRequest)
    run: str | None = None
    mounts: Sequence[str] = ()
    max_slowdown: float = 10
    loss_tolerance: float = 0.02
    rounds: int | None = None
    steps: int | None = None
    batch: int = 64
    workers: int = 2
    seed: int = 0
    precision: str = "float32"
    timeout: float = 1800
    report: Path | None = None
    engine: str | None = None
    site: Site = field(default_factory=Site)


def accept(session: Session, old_ref: str, new_ref: str, options: AcceptOptions) -> results.AcceptResult:
    old = resolve(session, old_ref)
    new = resolve(session, new_ref)
    validate(old, new, options)
    groups = _groups(old, new, options)
    logs, seen = session.logs / ACCEPT_CHECK, session.ledger.evidence(new.id)
    with session.using_store():
        runner = session.runner_named(options.engine, options.site)
        check_runs = [_check_run(session, runner, manifest, options) for manifest in (old, new)]
        with lock_cards(session, [runner], new):
            node = node_of(_host(check_runs[0], None), runner)
            host = _host(check_runs[1], node)
            _run_rounds(session, groups, check_runs, node, options, logs)
    judgement = judge_upgrade(groups, options.max_slowdown, options.loss_tolerance)
    figures = [group.as_json(groups[0]) for group in groups]
    report = (options.report or Path(f"accept-{old.id[:12]}-{new.id[:12]}.html")).absolute()
    result = Result(
        name=ACCEPT_CHECK,
        status=_STATUS[judgement.verdict],
        detail=f"{judgement.verdict} against {old.id[:12]}. {' '.join(judgement.reasons)}",
        optional=True,
        data={"old": old.id, "verdict": judgement.verdict, "run": options.run, "groups": figures},
        log=str(logs),
    )
    record_evidence(
        session, runner, new, [Evidence(manifest=new.id, time=now(), host=host, checks=[result]).after(seen)]
    )
    channels = held_by_releases(session, 0).get(old.id) or ["CHANNEL"]
    undo = [f"envbuild rollback {channel} --to {old.id[:12]}" for channel in channels]
    write_sheet(report, Sheet(old, new, host, judgement, figures, difference(session, old, new), options.run, undo))
    return results.AcceptResult(
        verdict=judgement.verdict,
        reasons=judgement.reasons,
        cause=judgement.cause,
        helps=judgement.helps,
        groups=[results.Group.from_json(group) for group in figures],
        report=str(report),
        logs=str(logs),
        error=_verdict_error(judgement, report),
    )


def _verdict_error(judgement: Judgement, report: Path) -> Refused | None:
    if judgement.verdict == "rejected":
        return Refused("rejected", "The upgrade is rejected.", f"Read {report}")
    if judgement.verdict == "inconclusive":
        return Refused("inconclusive", "The upgrade is inconclusive.", f"Read {report}")
    return None


def compare_once(session: Session, old: CheckRun, new: CheckRun, node: str | None, options: AcceptOptions) -> Judgement:
    """The verdict alone, with no evidence and no sheet. Groups 3 and 4 only explain a slowdown, and are left out."""
    groups = _groups(old.manifest, new.manifest, options)[:2]
    _run_rounds(session, groups, [old, new], node, options, new.logs)
    return judge_upgrade(groups, options.max_slowdown, options.loss_tolerance)


def node_of(host: Host, runner: Runner) -> str | None:
    """Nodes differ in speed, so every round runs on the one that the cluster chose first."""
    return host.name if isinstance(runner, Cluster) else None


def _framework(manifest: Manifest) -> Framework | None:
    return next((check.framework for check in manifest.checks if check.framework), None)


def validate_mounts(mounts: Sequence[str]) -> None:
    for mount in mounts:
        parts = mount.split(":")
        if (
            len(parts) < 2
            or parts[2:] not in ([], ["ro"], ["rw"])
            or not all(part.startswith("/") for part in parts[:2])
        ):
            hint = "Write SRC:DST or SRC:DST:ro, where SRC is a path on the engine's host."
            raise BadInput("bad-mount", f"--mount '{mount}' does not name two absolute paths.", hint)


def validate(old: Manifest, new: Manifest, options: AcceptOptions) -> None:
    validate_mounts(options.mounts)
    for manifest in (old, new):
        framework = _framework(manifest)
        if not options.run and not (framework and framework.probe == "torch"):
            message = f"The default workload needs PyTorch, which {manifest.label} is not known to have."
            raise BadInput("no-workload", message, "Give a workload of your own with --run.")
    if options.precision not in ("float32", "bfloat16", "float16"):
        raise BadInput(
            "bad-precision", f"There is no precision '{options.precision}'.", "Use float32, bfloat16 or float16."
        )


def _groups(old: Manifest, new: Manifest, options: AcceptOptions) -> list[Group]:
    # A card needs more steps than a CPU for a round to last long enough to time.
    steps = options.steps or (300 if new.run.reader else 30)
    fixed = {"seed": options.seed, "batch": options.batch, "precision": options.precision, "warmup": 5, "steps": steps}
    loader = fixed | {"num_workers": options.workers, "prefetch_factor": 4, "persistent_workers": True}
    pinned = {"pin_memory": True, "pin_in_main_thread": False}
    gentle = {"prefetch_factor": 1, "pin_memory": False, "pin_in_main_thread": True}
    return [
        Group(1, "old environment", old.id, loader | pinned),
        Group(2, "new environment", new.id, loader | pinned),
        Group(3, "new, num_workers=0", new.id, fixed | {"num_workers": 0} | pinned),
        Group(4, "new, less prefetch, pinning in the main thread", new.id, loader | gentle),
    ]


def _check_run(session: Session, runner: Runner, manifest: Manifest, options: AcceptOptions) -> CheckRun:
    return for_workload(open_check_run(session, runner, manifest, TestOptions(options.device_request)), options.mounts)


def for_workload(check_run: CheckRun, mounts: Sequence[str] = ()) -> CheckRun:
    access = check_run.device_access.access
    # A loader's workers hand batches over in shared memory, of which Docker gives 64 MB.
    access = replace(access, mounts=[*access.mounts, *mounts], shm_size=access.shm_size or "2g")
    return replace(check_run, device_access=replace(check_run.device_access, access=access))


def _host(check_run: CheckRun, node: str | None) -> Host:
    host, obstacle = check_run.look_at_host(node)
    if obstacle:
        raise _no_device(obstacle.detail, obstacle.remedy)
    return host


def _no_device(why: str, remedy: str = "Run `envbuild doctor --stack STACK`.") -> Unavailable:
    return Unavailable("no-device", f"The workload cannot run here: {why}", remedy)


def _run_rounds(
    session: Session,
    groups: list[Group],
    check_runs: list[CheckRun],
    node: str | None,
    options: AcceptOptions,
    logs: Path,
) -> None:
    """A machine's speed drifts within seconds, so rounds are short, and groups 1 and 2 run next to each other."""
    # A scheduler gives a card to one job at a time, as some drivers do.
    exclusive = any(
        check_run.manifest.run.exclusive or check_run.device_access.access.cards for check_run in check_runs
    )
    least = options.rounds or (_SLOW_ROUNDS if options.run or exclusive else _QUICK_ROUNDS)
    patience = 6 * options.timeout + 60
    # A process that ran other groups too would be warmer than the baseline's.
    sides = [check_runs[min(index, 1)] for index in range(len(groups))]
    plans = [
        Plan(check_run.manifest, check_run.image, [], check_run.device_access.access, patience) for check_run in sides
    ]
    residents = [Resident(check_runs[0].runner, plan, node) for plan in plans]
    try:
        for number in range(1, (options.rounds or 2 * least) + 1):
            # One early look only: each look is another chance for noise to decide.
            if number == least + 1 and not is_too_noisy(groups, options.max_slowdown):
                return
            with session.progress.task(f"round {number} of {least if number <= least else 2 * least}"):
                for group in groups if number % 2 else [groups[index] for index in (1, 0, 3, 2)[: len(groups)]]:
                    side = group.number - 1
                    if not group.error:
                        log = logs / f"group-{group.number}-round-{number}.log"
                        _run_round(group, sides[side].manifest, residents[side], options, log)
                    if exclusive:
                        residents[side].close()
                    if groups[0].error or groups[1].error:
                        return
    except KeyboardInterrupt:
        tasks.interrupt()
        raise
    finally:
        for resident in residents:
            resident.close()


def _run_round(group: Group, manifest: Manifest, resident: Resident, options: AcceptOptions, log: Path) -> None:
    framework = _framework(manifest)
    settings = group.settings | {"device": framework and framework.device}
    work: Step = {"probe": "workload:train", "given": settings | {"framework": framework and framework.as_json()}}
    if options.run:
        script = f"export ENVBUILD_SETTINGS={shlex.quote(json.dumps(settings))}\n{options.run}"
        work = {"run": script, "most_output": _MOST_OUTPUT}
    step = resident.ask({"name": "workload", "timeout": options.timeout, **work})
    output = step.stdout + (f"\n{json.dumps(step.data)}\n" if step.data else "")
    files.write_text(log, output + step.stderr)
    if step.timed_out or step.exit_code or step.error:
        known = diagnose(manifest.annotations.errors, step.error or "", step.output)
        if step.kind == "NoDevice" or (known and known.status == "not-run"):
            raise _no_device(known.cause if known else step.error or "")
        last = step.error or step.stderr.strip().rpartition("\n")[2][:300] or f"exit status {step.exit_code}"
        ending = f"no answer within {options.timeout:g} s" if step.timed_out else known.cause if known else last
        group.error = f"{ending} (log: {log})"
        return
    try:
        measured = parse_round(output)
    except ValidationError as error:
        first = error.errors()[0]
        group.error = f"its JSON lines are not as the protocol asks: {first['loc'][0]}: {first['msg']} (log: {log})"
        return
    if framework and measured.device and measured.device.partition(":")[0].lower() != framework.device.lower():
        group.error = f"it ran on {measured.device}, not on {framework.device}"
    group.rounds.append(measured)


def parse_round(output: str) -> Round:
    """Lines that are JSON objects are merged, and each `loss` adds a point to the curve. Other lines are ignored."""
    merged: dict[str, Any] = {"losses": []}
    for line in output.splitlines():
        try:
            record = json.loads(line) if line.startswith("{") else {}
        except (ValueError, RecursionError):
            continue
        merged |= record
        if "loss" in record and isinstance(merged["losses"], list):
            merged["losses"].append(float("nan") if record["loss"] is None else record["loss"])
    return Round.model_validate(merged)
