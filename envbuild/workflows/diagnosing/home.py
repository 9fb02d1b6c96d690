"""Findings about the home: its store, its records, and its permissions if a group shares it."""

import os
import stat
import tempfile
from pathlib import Path

from envbuild.errors import EnvbuildError
from envbuild.home import audit
from envbuild.releases import copies
from envbuild.results import Finding
from envbuild.session import Session
from envbuild.workflows.reading.records import released_manifests


def check_store(session: Session) -> Finding:
    store = session.store
    try:
        with session.using_store():
            digests = store.digests()
            damaged = [sha256 for sha256 in digests if not store.is_intact(sha256)]
            size = sum(map(store.size, digests))
    except (EnvbuildError, OSError) as error:
        return Finding("store", "failed", str(error), "Check ENVBUILD_HOME and its permissions.")
    if damaged:
        remedy = "`envbuild lock` downloads locked files again. `envbuild verify` shows which images are affected."
        return Finding("store", "failed", f"{len(damaged)} damaged files, such as {store.path(damaged[0])}", remedy)
    return Finding("store", "ok", f"{len(digests)} files, {size / 2**30:.1f} GiB, in {store.root}")


def check_records(session: Session) -> Finding:
    try:
        return _audit_records(session)
    except (EnvbuildError, OSError) as error:
        return Finding("records", "failed", str(error), audit.DAMAGE_REMEDY)


def _audit_records(session: Session) -> Finding:
    ledger = session.ledger
    problems = list(audit.record_problems(ledger))
    if problems:
        more = f" And {len(problems) - 1} more." if len(problems) > 1 else ""
        return _bad_records(problems[0] + more, audit.DAMAGE_REMEDY)
    broken_backups = list(copies.broken_backups(session, released_manifests(session, 1)))
    if broken_backups:
        return _bad_records(broken_backups[0], copies.BROKEN_BACKUP_REMEDY)
    if loss := audit.loss(ledger):
        return _bad_records(loss, audit.LOSS_REMEDY)
    return Finding("records", "ok", f"every record in {ledger.db.path} is intact")


def _bad_records(problem: str, remedy: str) -> Finding:
    return Finding("records", "failed", f"{problem} `gc` will delete nothing.", remedy)


def is_shared(home: Path) -> bool:
    """A home that is set up for a group has the setgid bit, and the group can write to it."""
    if not os.access(home, os.X_OK):
        return False
    has_setgid = bool(home.stat().st_mode & stat.S_ISGID)
    return has_setgid and _is_group_writable(home)


def check_sharing(home: Path) -> Finding:
    for path in _paths_that_everyone_writes(home):
        if not _is_group_writable(path):
            remedy = f"Ask its owner to run `chmod -R g+w {home}`. Everyone must work with `umask 002`."
            return Finding("sharing", "warning", f"the group cannot write to {path}", remedy)
    if not _are_new_files_group_writable():
        message = "the group will not be able to write to the files that you store"
        return Finding("sharing", "warning", message, "Run `umask 002` first.")
    return Finding("sharing", "ok", f"the group can write to {home}")


def _paths_that_everyone_writes(home: Path) -> list[Path]:
    folders = [path for path in (*home.glob("*"), *home.glob("store/*")) if path.is_dir()]
    return [*home.glob("state.db"), *home.glob("locks/*"), *folders]


def _is_group_writable(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IWGRP)


def _are_new_files_group_writable() -> bool:
    """Makes a file to find out. Python can read the umask only by changing it, which would affect every thread."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "new")
        path.touch()
        return _is_group_writable(path)
