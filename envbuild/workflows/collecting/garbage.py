"""Finds and removes the files and image tags that are not needed."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from envbuild.bisection.journal import journals, trial_images
from envbuild.runners.apptainer.cache import unneeded_sif_files
from envbuild.session import Session
from envbuild.workflows.collecting.needs import Needs


def unneeded_tags(session: Session, needs: Needs) -> list[str]:
    """The unneeded tags on the default engine. Only tags that this home has made are considered."""
    if not session.has_engine:
        return []
    unneeded = set()
    for manifest in session.ledger.used_manifests():
        if manifest.id not in needs.manifests:
            unneeded.add(manifest.image)
        if manifest.annotations.base:
            unneeded.add(manifest.annotations.base.local_tag)
    unneeded -= {base.local_tag for base in needs.bases}
    temporary_prefixes = (session.temporary_prefix, session.foundation_prefix)
    return sorted(tag for tag in session.engine.tags() if tag in unneeded or tag.startswith(temporary_prefixes))


def unneeded_files(session: Session, needs: Needs, cutoff: float) -> list[Path]:
    """Unneeded files of the store, unneeded SIF files, and the journals of searches that stopped before `cutoff`."""
    store = session.store
    files = [store.path(sha256) for sha256 in store.digests() if sha256 not in needs.files]
    image_ids = {manifest.content.id for manifest in session.ledger.used_manifests()}
    unneeded_images = (image_ids - needs.parts) | trial_images(session.home)
    files += unneeded_sif_files(session.home, unneeded_images)
    files += [path for path in journals(session.home) if path.stat().st_mtime < cutoff]
    return files


def remove_files(session: Session, files: Sequence[Path], needs: Needs) -> None:
    # The files go before their records, because a full disk has no room for a change to the database.
    # If `gc` is killed between the two, a backup that has lost its files is seen to be damaged.
    shutil.rmtree(session.store.partials, ignore_errors=True)
    for path in files:
        path.unlink()
    session.images.forget_all_but(needs.parts)


def remove_tags(session: Session, tags: Sequence[str]) -> list[str]:
    """Returns the tags that were removed. An engine keeps an image that a container is using."""
    if not session.has_engine:
        return []
    session.engine.remove_orphans()
    removed = []
    for tag in tags:
        if session.engine.untag(tag):
            removed.append(tag)
    return removed


def remove_old_logs(home: Path, cutoff: float) -> None:
    for folder in (home / "logs").glob("*"):
        if folder.stat().st_mtime < cutoff:
            shutil.rmtree(folder, ignore_errors=True)
