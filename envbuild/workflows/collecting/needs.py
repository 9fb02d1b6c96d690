"""Works out what `gc` must keep."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from envbuild.errors import BadInput, explain
from envbuild.home.ledger import LockNeeds
from envbuild.images.bytecode import stored_bytecode
from envbuild.matrix.lockfile import read_lock
from envbuild.model.lock import LockedBase
from envbuild.session import Session


@dataclass(frozen=True)
class Needs:
    # The ids of the manifests whose images are kept.
    manifests: set[str]
    bases: list[LockedBase]
    # The digests of layers and image configurations. An image's id is the digest of its configuration.
    parts: set[str]
    # The hashes of files in the store.
    files: set[str]


def find_needs(session: Session, released: Iterable[str], cutoff: float) -> Needs:
    """`released` has the ids of the live releases and their rollback targets. Holds before `cutoff` have expired."""
    kept_ids = _manifests_to_keep(session, released, cutoff)
    # These are the files and bases of the last import of inputs.
    files = set(session.ledger.inputs())
    bases: list[LockedBase] = []
    parts: set[str] = set()

    for path, recorded in session.ledger.locks().items():
        lock_needs = _needs_of_lock(path, recorded)
        files.update(lock_needs.files)
        bases += lock_needs.bases

    for manifest in session.ledger.manifests():
        if manifest.id in kept_ids:
            files.update(manifest.annotations.inputs.values())
            parts.update(manifest.content.parts)
            if manifest.annotations.base:
                bases.append(manifest.annotations.base)

    # `files` may have ids of bases too, because an import lists its bases among its inputs.
    base_ids = files | {base.content for base in bases}
    for backup in session.images.copies():
        if backup.content in base_ids:
            parts.update(backup.parts)

    files |= stored_bytecode(session.store, files)
    files |= session.images.files_of(parts)
    return Needs(kept_ids, bases, parts, files)


def _manifests_to_keep(session: Session, released: Iterable[str], cutoff: float) -> set[str]:
    ledger = session.ledger
    manifest_ids = {*released, *ledger.latest(), *ledger.held_since(cutoff)}
    # An intent is a promotion or a rollback that was interrupted. Its release may still become live.
    for intent in ledger.intents():
        manifest_ids.update(release.manifest for release in intent.releases)
    return manifest_ids


def _needs_of_lock(path: Path, recorded: LockNeeds | None) -> LockNeeds:
    """`recorded` is what the lock needed when this home last used it."""
    # In a shared home, a lock may be in a colleague's private folder.
    if recorded and _is_permission_denied(path):
        return recorded
    try:
        return LockNeeds.of(read_lock(path).cells.values())
    except (BadInput, PermissionError) as error:
        failure = explain(error)
        failure.hint = f"gc cannot tell what this lock needs, and removed nothing. {failure.hint}"
        raise failure from None


def _is_permission_denied(path: Path) -> bool:
    try:
        path.open("rb").close()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
