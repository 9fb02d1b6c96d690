"""gc: frees space, and removes no record."""

import shutil
import time
from dataclasses import dataclass, field

from envbuild.errors import BadInput
from envbuild.images.bytecode import stored_bytecode
from envbuild.matrix.lockfile import read_lock
from envbuild.model.lock import LockedBase
from envbuild.releases.channels import settle_interrupted
from envbuild.session import Session
from envbuild.workflows.records import held_by_channels

_RECENT_SECONDS = 30 * 86400


@dataclass
class Collected:
    images: list[str] = field(default_factory=list)
    files: int = 0
    bytes: int = 0


def collect(session: Session, keep: int, *, dry_run: bool) -> Collected:
    ledger, store, engine = session.ledger, session.store, session.engine
    with session.lock("store", "other envbuild commands to finish"):
        settle_interrupted(session)
        unsettled = {release.manifest for intent in ledger.intents() for release in intent.releases}
        recently = time.time() - _RECENT_SECONDS
        kept_ids = {*held_by_channels(session, keep), *ledger.latest(), *ledger.held_since(recently), *unsettled}
        manifests = ledger.manifests()
        kept = [manifest for manifest in manifests if manifest.id in kept_ids]
        files, bases = _locked(session)
        files |= {sha256 for manifest in kept for sha256 in manifest.annotations.inputs.values()}
        bases += [manifest.annotations.base for manifest in kept if manifest.annotations.base]
        parts = {part for manifest in kept for part in manifest.content.parts}
        # The inputs of an import name its bases.
        wanted_bases = {*(base.content for base in bases), *files}
        parts |= {part for copy in session.images.copies() if copy.content in wanted_bases for part in copy.parts}
        files |= session.images.files_of(parts) | stored_bytecode(store, files)

        ours = {manifest.image for manifest in manifests if manifest.id not in kept_ids}
        ours |= {one.annotations.base.local_tag for one in manifests if one.annotations.base}
        ours -= {base.local_tag for base in bases}
        passing = (session.temporary_prefix, session.foundation_prefix)
        tags = sorted(tag for tag in engine.tags() if tag in ours or tag.startswith(passing))
        unneeded = [sha256 for sha256 in store.digests() if sha256 not in files]
        collected = Collected(tags, len(unneeded), sum(map(store.size, unneeded)))
        if dry_run:
            return collected
        # Files first, to make room on a full disk; a copy that has lost files is seen to be damaged.
        shutil.rmtree(store.partials, ignore_errors=True)
        for sha256 in unneeded:
            store.path(sha256).unlink()
        session.images.forget_all_but(parts)
        engine.remove_orphans()
        collected.images = [tag for tag in tags if engine.untag(tag)]
        for folder in (session.home / "logs").glob("*"):
            if folder.stat().st_mtime < recently:
                shutil.rmtree(folder, ignore_errors=True)
    return collected


def _locked(session: Session) -> tuple[set[str], list[LockedBase]]:
    """What the locks that this home has used, and its last import of inputs, still need."""
    files, bases = set(session.ledger.inputs()), []
    for path in session.ledger.lock_paths():
        try:
            cells = read_lock(path).cells.values()
        except BadInput as error:
            error.hint = f"gc cannot tell what this lock needs, and removed nothing. {error.hint}"
            raise
        files |= {file.sha256 for cell in cells for file in cell.files}
        bases += [cell.foundation.base for cell in cells]
    return files, bases
