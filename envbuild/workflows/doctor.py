"""doctor: is this host fit to build and to test?"""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from envbuild import results
from envbuild.checks.devices import Obstacle
from envbuild.engine.client import Engine
from envbuild.errors import BadInput, EnvbuildError, Refused, Unavailable
from envbuild.home import audit
from envbuild.model.evidence import Host
from envbuild.model.stack import Stack
from envbuild.releases import copies
from envbuild.results import Finding
from envbuild.runners.docker_devices import choose_runtime, missing_runtime
from envbuild.runners.options import DeviceRequest
from envbuild.session import Session
from envbuild.stacks import load_stack
from envbuild.workflows.proving.driver import ask_container
from envbuild.workflows.proving.vendor_tool import ask_host
from envbuild.workflows.reading.records import held_by_releases

_LITTLE_SPACE = 30 << 30
_NO_SPACE = 1 << 30


def doctor(session: Session, stack_name: str | None, device_request: DeviceRequest) -> results.DoctorResult:
    stack = load_stack(stack_name) if stack_name else None
    findings: list[Finding] = []
    engine: Engine | None = None
    try:
        title = session.engine.describe().title
        engine = session.engine
        findings.append(Finding("engine", "ok", f"{title}, {engine.platform}, at {engine.endpoint}"))
        findings.append(Finding("buildkit", "ok", f"through {session.builder.program()}"))
    except EnvbuildError as error:
        findings.append(Finding("buildkit" if engine else "engine", "failed", error.message, error.hint))
    if engine:
        findings.append(_runtime(session, stack, device_request))
    host = Host() if stack else None
    if stack and stack.run.reader:
        host, seen = _cards(session, engine, stack, device_request)
        findings += seen
    findings += _disk("disk", session.home, engine)
    if engine and engine.is_local:
        findings += _disk("engine disk", engine.describe().storage, engine)
    findings += [_store(session), _records(session), *_sharing(session.home)]
    return results.DoctorResult(findings=findings, host=_host_result(host) if host else None, error=_error(findings))


def _host_result(host: Host) -> results.Host:
    return results.Host(driver=host.driver, devices=[results.Device(name, host.model) for name in host.devices])


def _error(findings: list[Finding]) -> EnvbuildError | None:
    """Damage to what is stored comes first, and has another exit code than something that is missing outside."""
    failed = [finding for finding in findings if finding.status == "failed"]
    for finding in failed:
        if finding.name in ("store", "records"):
            return Refused("unfit", f"{finding.name}: {finding.message}", finding.remedy)
    if failed:
        return Unavailable("unfit", f"{failed[0].name}: {failed[0].message}", failed[0].remedy)
    return None


def _runtime(session: Session, stack: Stack | None, device_request: DeviceRequest) -> Finding:
    engine, options = session.engine, (stack or Stack()).run
    runtime, notice = choose_runtime(engine, options, device_request)
    if runtime or not (options.runtimes or device_request.runtime):
        return Finding("runtime", "ok", notice or runtime or ", ".join(engine.runtimes))
    if engine.is_local and (kind := session.runner.device_access("", options, device_request).access.resource):
        return Finding("runtime", "ok", f"none is needed: the cards are CDI devices of the kind {kind}")
    message = missing_runtime(engine, options, device_request)
    remedy = f"Install the vendor's container toolkit, {engine.describe().how_to_add_runtime}."
    if options.without_runtime and not device_request.runtime:
        return Finding("runtime", "warning", f"{message}; the cards will be passed in without one", remedy)
    return Finding("runtime", "failed", message, remedy)


def _cards(
    session: Session, engine: Engine | None, stack: Stack, device_request: DeviceRequest
) -> tuple[Host, list[Finding]]:
    """On the host and in a container: a runtime that is registered is not always one that works."""
    assert stack.run.reader
    tool = stack.run.reader.run[0].split()[0]
    views = {"on the host": ask_host(stack) if not engine or engine.is_local else None}
    if engine:
        # Damaged records have a finding of their own.
        with suppress(BadInput):
            ours = [one for one in reversed(session.ledger.manifests()) if one.annotations.stack == stack.name]
            views["in a container"] = ask_container(session, ours, device_request)
    seen = {where: view for where, view in views.items() if view}
    if not seen:
        remedy = "Install the vendor's driver. For a remote engine, render an image first, for the tool to run in."
        return Host(), [Finding("cards", "failed", f"{tool} is not installed here", remedy)]
    host = max((view[0] for view in seen.values()), key=lambda one: len(one.devices))
    findings = [_view(tool, where, *view) for where, view in seen.items()]
    if host.driver:
        return host, [Finding("driver", "ok", host.driver), *findings]
    return host, [
        Finding("driver", "warning", f"{tool} names no driver", "Check that the driver is loaded."),
        *findings,
    ]


def _view(tool: str, where: str, host: Host, obstacle: Obstacle | None) -> Finding:
    if host.devices:
        return Finding("cards", "ok", f"{len(host.devices)} x {host.devices[0]} ({host.model}) {where}")
    if not obstacle:
        return Finding("cards", "failed", f"{tool} {where} names no card", f"Run {tool} yourself, and read its answer.")
    known = obstacle.known
    remedy = f"{known.cause} {known.remedy}" if known else "Check the card, its driver and the container toolkit."
    return Finding("cards", "failed", f"{where}: {obstacle.detail}", remedy)


def _disk(name: str, path: Path, engine: Engine | None) -> Iterator[Finding]:
    try:
        free = shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free
    except OSError:
        return
    message = f"{free / 2**30:.1f} GiB free for {path}"
    if free >= _LITTLE_SPACE:
        yield Finding(name, "ok", message)
    else:
        pruning = f" and `{engine.describe().prune_command}`" if engine else ""
        remedy = f"One SDK image takes 15 GiB or more. Run `envbuild gc`{pruning}."
        yield Finding(name, "failed" if free < _NO_SPACE else "warning", message, remedy)


def _store(session: Session) -> Finding:
    store = session.store
    try:
        with session.using_store():
            digests = store.digests()
            damaged = [sha256 for sha256 in digests if not store.is_intact(sha256)]
            size = sum(map(store.size, digests))
    except (EnvbuildError, OSError) as error:
        return Finding("store", "failed", str(error), "Check ENVBUILD_HOME and its permissions.")
    if damaged:
        remedy = "Locked files are fetched again by `envbuild lock`; `envbuild verify` names the images affected."
        return Finding("store", "failed", f"{len(damaged)} damaged files, such as {store.path(damaged[0])}", remedy)
    return Finding("store", "ok", f"{len(digests)} files, {size / 2**30:.1f} GiB, in {store.root}")


def _records(session: Session) -> Finding:
    try:
        problems, loss = list(audit.record_problems(session.ledger)), audit.loss(session.ledger)
        broken = [] if problems else list(copies.broken_copies(session, held_by_releases(session, 1)))
    except (EnvbuildError, OSError) as error:
        return Finding("records", "failed", str(error), audit.DAMAGE_REMEDY)
    if problems:
        more = f" And {len(problems) - 1} more." if problems[1:] else ""
        return Finding("records", "failed", f"{problems[0]}{more} `gc` will delete nothing.", audit.DAMAGE_REMEDY)
    if broken:
        return Finding("records", "failed", f"{broken[0]} `gc` will delete nothing.", copies.BROKEN_COPY_REMEDY)
    if loss:
        return Finding("records", "failed", f"{loss} `gc` will delete nothing.", audit.LOSS_REMEDY)
    return Finding("records", "ok", f"every record in {session.ledger.db.path} is whole")


def _sharing(home: Path) -> Iterator[Finding]:
    """For a home that is set up for a group."""
    shared = stat.S_ISGID | stat.S_IWGRP
    if not os.access(home, os.X_OK) or home.stat().st_mode & shared != shared:
        return
    folders = (path for path in (*home.glob("*"), *home.glob("store/*")) if path.is_dir())
    paths = [*home.glob("state.db"), *home.glob("locks/*"), *folders]
    if closed := [path for path in paths if not path.stat().st_mode & stat.S_IWGRP]:
        remedy = f"Its owner runs `chmod -R g+w {home}`, and everyone works with `umask 002`."
        yield Finding("sharing", "warning", f"the group cannot write to {closed[0]}", remedy)
    elif not _new_files_are_open_to_group():
        yield Finding("sharing", "warning", "what you store will be closed to the group", "Run `umask 002` first.")
    else:
        yield Finding("sharing", "ok", f"the group can write to {home}")


def _new_files_are_open_to_group() -> bool:
    """By making a file, since Python can read the umask only by changing it for every thread."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "new")
        path.touch()
        return bool(path.stat().st_mode & stat.S_IWGRP)
