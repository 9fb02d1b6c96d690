"""gc: frees space, and removes no record."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from envbuild.bisection.journal import journals, trial_images
from envbuild.errors import BadInput, Refused, explain
from envbuild.home.audit import DAMAGE_REMEDY, LOSS_REMEDY, loss, record_problems
from envbuild.home.ledger import LockNeeds
from envbuild.images.bytecode import stored_bytecode
from envbuild.matrix.lockfile import read_lock
from envbuild.model.lock import LockedBase
from envbuild.releases.copies import BROKEN_COPY_REMEDY, broken_copies
from envbuild.results import GcResult
from envbuild.runners.apptainer.cache import unneeded_sif_files
from envbuild.session import Session
from envbuild.workflows.reading.records import held_by_releases

_RECENT_SECONDS = 30 * 86400


@dataclass(frozen=True)
class _Needs:
    manifests: set[str]
    bases: list[LockedBase]
    # Layers and configurations. An image's id is that of its configuration.
    parts: set[str]
    files: set[str]


def gc(session: Session, keep: int, *, dry_run: bool, accept_loss: bool) -> GcResult:
    ledger, store = session.ledger, session.store
    with session.lock("store", "other envbuild commands to finish"):
        _require_sound_records(session, accept_loss)
        released = held_by_releases(session, keep)
        if not accept_loss and (problem := next(broken_copies(session, released), None)):
            raise Refused("damaged-record", f"{problem} gc removed nothing.", BROKEN_COPY_REMEDY)
        recently = time.time() - _RECENT_SECONDS
        unsettled = {release.manifest for intent in ledger.intents() for release in intent.releases}
        needs = _needs_of(session, {*released, *ledger.latest(), *ledger.held_since(recently), *unsettled})

        tags = _unneeded_tags(session, needs) if session.has_engine else []
        files = [store.path(sha256) for sha256 in store.digests() if sha256 not in needs.files]
        images = {manifest.content.id for manifest in ledger.used_manifests()}
        files += unneeded_sif_files(session.home, (images - needs.parts) | trial_images(session.home))
        files += [path for path in journals(session.home) if path.stat().st_mtime < recently]
        collected = GcResult(
            images=tags, files=len(files), bytes=sum(path.stat().st_size for path in files), dry_run=dry_run
        )
        if dry_run:
            return collected
        if accept_loss:
            ledger.accept_loss()
        # Files first, to make room on a full disk; a copy that has lost files is seen to be damaged.
        shutil.rmtree(store.partials, ignore_errors=True)
        for path in files:
            path.unlink()
        session.images.forget_all_but(needs.parts)
        if session.has_engine:
            session.engine.remove_orphans()
        collected.images = [tag for tag in tags if session.engine.untag(tag)]
        for folder in (session.home / "logs").glob("*"):
            if folder.stat().st_mtime < recently:
                shutil.rmtree(folder, ignore_errors=True)
    return collected


def _needs_of(session: Session, kept_ids: set[str]) -> _Needs:
    kept = [manifest for manifest in session.ledger.manifests() if manifest.id in kept_ids]
    files, bases = _locked(session)
    files |= {sha256 for manifest in kept for sha256 in manifest.annotations.inputs.values()}
    bases += [manifest.annotations.base for manifest in kept if manifest.annotations.base]
    parts = {part for manifest in kept for part in manifest.content.parts}
    # The inputs of an import name its bases.
    wanted_bases = {*(base.content for base in bases), *files}
    parts |= {part for copy in session.images.copies() if copy.content in wanted_bases for part in copy.parts}
    files |= session.images.files_of(parts) | stored_bytecode(session.store, files)
    return _Needs(kept_ids, bases, parts, files)


def _unneeded_tags(session: Session, needs: _Needs) -> list[str]:
    manifests = session.ledger.used_manifests()
    ours = {manifest.image for manifest in manifests if manifest.id not in needs.manifests}
    ours |= {one.annotations.base.local_tag for one in manifests if one.annotations.base}
    ours -= {base.local_tag for base in needs.bases}
    passing = (session.temporary_prefix, session.foundation_prefix)
    return sorted(tag for tag in session.engine.tags() if tag in ours or tag.startswith(passing))


def _require_sound_records(session: Session, accept_loss: bool) -> None:
    """Whatever the records do not name is deleted, so they have to be whole."""
    ledger = session.ledger
    if problem := next(record_problems(ledger), None):
        raise Refused("damaged-record", f"{problem} gc removed nothing.", DAMAGE_REMEDY)
    if (problem := loss(ledger)) and not accept_loss:
        raise Refused("missing-record", f"{problem} gc removed nothing.", LOSS_REMEDY)


def _locked(session: Session) -> tuple[set[str], list[LockedBase]]:
    """What the locks that this home has used, and its last import of inputs, still need."""
    files, bases = set(session.ledger.inputs()), []
    for path, noted in session.ledger.locks().items():
        needs = _needs_of_lock(path, noted)
        files.update(needs.files)
        bases += needs.bases
    return files, bases


def _needs_of_lock(path: Path, noted: LockNeeds | None) -> LockNeeds:
    if noted and _is_private(path):
        return noted
    try:
        return LockNeeds.of(read_lock(path).cells.values())
    except (BadInput, PermissionError) as error:
        failure = explain(error)
        failure.hint = f"gc cannot tell what this lock needs, and removed nothing. {failure.hint}"
        raise failure from None


def _is_private(path: Path) -> bool:
    """In a shared home, a lock may be in a colleague's own folder."""
    try:
        path.open("rb").close()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
