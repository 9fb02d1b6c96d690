"""Imports an export into this home and its engine."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from envbuild.errors import Refused, Unavailable
from envbuild.model.manifest import Manifest
from envbuild.model.names import channel_name
from envbuild.model.release import Release
from envbuild.releases import copies
from envbuild.releases.engine_channel import EngineChannel
from envbuild.session import Session
from envbuild.workflows.importing.contents import Contents, drop_incomplete_images
from envbuild.workflows.importing.histories import HistoryComparison, append_releases
from envbuild.workflows.importing.storing import store_files, store_records
from envbuild.workflows.releasing import hand_moves
from envbuild.workflows.releasing.moves import manifest_of


def import_into_home(session: Session, contents: Contents) -> Refused | None:
    """Returns an error if a channel has another history here. That channel is left alone, and the rest is imported."""
    _fetch_left_out_layers(session, contents)
    contents = drop_incomplete_images(session, contents, partial(_count_missing_layers, session, contents), "this host")
    store_files(session, contents, [manifest.content for manifest in contents.with_images])
    ledger = session.ledger
    with ledger.db.transaction():
        store_records(session, contents)
        for manifest in contents.with_images:
            ledger.add_manifest(manifest, latest=_is_newest_of_its_cell(session, manifest))
            ledger.hold(manifest.id)
    _load_into_engine(session, contents)

    first_error = None
    for history in contents.histories:
        error = _merge_history(EngineChannel(session, channel_name(history.name)), history.releases)
        first_error = first_error or error
    return first_error


def _count_missing_layers(session: Session, contents: Contents, manifest: Manifest) -> int:
    """How many parts of the image are neither in the export nor in the store."""
    left_out = contents.file.place().missing(manifest.content)
    return len(session.images.missing_or_damaged(left_out))


def _fetch_left_out_layers(session: Session, contents: Contents) -> None:
    """If the store lacks layers that --without has left out, the engine or a registry may still have them."""
    if not any(_count_missing_layers(session, contents, manifest) for manifest in contents.with_images):
        return
    for manifest_id in contents.file.bundle.without:
        if manifest := session.ledger.manifest(manifest_id):
            with suppress(Refused, Unavailable):
                copies.make_backup(session, manifest)


def _is_newest_of_its_cell(session: Session, manifest: Manifest) -> bool:
    for latest_id in session.ledger.latest(manifest.name, manifest.cell):
        if latest_id == manifest.id:
            continue
        latest = session.ledger.manifest(latest_id)
        if latest and latest.annotations.created >= manifest.annotations.created:
            return False
    return True


def _load_into_engine(session: Session, contents: Contents) -> None:
    """Loads what was asked for, and each rollback target. Other images stay in the store until they are needed."""
    targets = {_rollback_target_id(history.releases) for history in contents.histories}
    for manifest in contents.with_images:
        if manifest in contents.asked or manifest.id in targets:
            copies.ensure_image(session, manifest)


def _rollback_target_id(releases: Sequence[Release]) -> str | None:
    live = releases[-1]
    for release in releases:
        if release.number == live.parent:
            return release.manifest
    return None


def _merge_history(channel: EngineChannel, releases: Sequence[Release]) -> Refused | None:
    with channel.changing():
        _repair_history(channel, releases)
        comparison = HistoryComparison(channel.history(), releases)
        if comparison.has_diverged():
            return _diverged(channel, releases[-1])

        manifest = channel.manifest(releases[-1].manifest)
        tagged = channel.tagged()
        if comparison.new:
            if hand_moves.tag_was_moved_by_hand(tagged, [manifest, manifest_of(channel, comparison.here.live)]):
                hand_moves.keep_foreign_image(channel)
            append_releases(channel, comparison.new, manifest)
        elif comparison.is_identical() and not tagged:
            channel.repair(manifest)
    return None


def _diverged(channel: EngineChannel, exported_live: Release) -> Refused:
    message = f"The images and evidence were imported, but {channel} has another history here, and was left alone."
    hint = f"To release the export's live environment, run `envbuild promote {exported_live.manifest[:12]} {channel}`."
    return Refused("diverged", message, hint)


def _repair_history(channel: EngineChannel, releases: Sequence[Release]) -> None:
    """Restores lost or damaged releases from the export.

    If this home knows the hash of an exported release, then that release and all before it are this channel's own.
    """
    ledger = channel.session.ledger
    known_ids = ledger.release_ids(str(channel))
    known_numbers = [release.number for release in releases if release.id in known_ids]
    newest_known = max(known_numbers, default=0)
    ledger.rewrite_releases(str(channel), releases[:newest_known])
