"""gc: frees disk space. It removes files and images, but never a record."""

import time
from collections.abc import Iterable

from envbuild.errors import Refused
from envbuild.home import audit
from envbuild.releases import copies
from envbuild.results import GcResult
from envbuild.session import Session
from envbuild.workflows.collecting import garbage
from envbuild.workflows.collecting.needs import find_needs
from envbuild.workflows.reading.records import released_manifests

# Logs, journals of `bisect`, and holds on images are kept for 30 days.
_KEEP_SECONDS = 30 * 86400


def gc(session: Session, keep: int, *, dry_run: bool, accept_loss: bool) -> GcResult:
    ledger = session.ledger
    with session.lock("store", "other envbuild commands to finish"):
        # Whatever the records do not name is deleted, so a damaged or missing record would cost an image.
        _require_intact_records(session, accept_loss)
        released = released_manifests(session, keep)
        if not accept_loss:
            _require_intact_backups(session, released)

        cutoff = time.time() - _KEEP_SECONDS
        needs = find_needs(session, released, cutoff)
        tags = garbage.unneeded_tags(session, needs)
        files = garbage.unneeded_files(session, needs, cutoff)
        size = sum(path.stat().st_size for path in files)

        if not dry_run:
            if accept_loss:
                ledger.accept_loss()
            garbage.remove_files(session, files, needs)
            tags = garbage.remove_tags(session, tags)
            garbage.remove_old_logs(session.home, cutoff)
    return GcResult(images=tags, files=len(files), bytes=size, dry_run=dry_run)


def _require_intact_records(session: Session, accept_loss: bool) -> None:
    damage = next(audit.record_problems(session.ledger), None)
    if damage:
        raise Refused("damaged-record", f"{damage} gc removed nothing.", audit.DAMAGE_REMEDY)
    loss = audit.loss(session.ledger)
    if loss and not accept_loss:
        raise Refused("missing-record", f"{loss} gc removed nothing.", audit.LOSS_REMEDY)


def _require_intact_backups(session: Session, manifest_ids: Iterable[str]) -> None:
    damage = next(copies.broken_backups(session, manifest_ids), None)
    if damage:
        raise Refused("damaged-record", f"{damage} gc removed nothing.", copies.BROKEN_BACKUP_REMEDY)
