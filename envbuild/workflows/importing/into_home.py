"""import: the part that is for this home and its engine."""

from collections.abc import Sequence
from contextlib import suppress

from envbuild.errors import Refused, Unavailable
from envbuild.model.image import Image
from envbuild.model.manifest import Manifest
from envbuild.model.names import channel_name
from envbuild.model.release import Release
from envbuild.places.place import copy
from envbuild.releases import copies
from envbuild.releases.engine_channel import EngineChannel
from envbuild.session import Session
from envbuild.workflows.importing.contents import Contents, without_incomplete
from envbuild.workflows.releasing import hand_moves


def import_here(session: Session, contents: Contents) -> Refused | None:
    """Returns an error if a channel's history here has gone another way, and so was left alone."""
    ledger = session.ledger
    _fetch_what_was_left_out(session, contents)
    contents = without_incomplete(session, contents, lambda one: _lacking(session, contents, one.content), "this host")
    unpack(session, contents, [manifest.content for manifest in contents.with_images])
    with ledger.db.transaction():
        record(session, contents)
        for manifest in contents.with_images:
            ledger.add_manifest(manifest, latest=_is_newest(session, manifest))
            ledger.hold(manifest.id)

    # The others wait in the store until a rollback reaches them.
    targets = {_rollback_target(history.releases) for history in contents.histories}
    for manifest in contents.with_images:
        if manifest in contents.asked or manifest.id in targets:
            copies.ensure_image(session, manifest)
    errors = [_merge(EngineChannel(session, channel_name(one.name)), one.releases) for one in contents.histories]
    return next(filter(None, errors), None)


def _rollback_target(releases: Sequence[Release]) -> str | None:
    return next((release.manifest for release in releases if release.number == releases[-1].parent), None)


def _lacking(session: Session, contents: Contents, image: Image) -> int:
    return len(session.images.damage(contents.file.place().missing(image)))


def _fetch_what_was_left_out(session: Session, contents: Contents) -> None:
    """The engine, or a registry, may have what the store has not."""
    if not any(_lacking(session, contents, manifest.content) for manifest in contents.with_images):
        return
    for manifest in filter(None, map(session.ledger.manifest, contents.file.bundle.without)):
        with suppress(Refused, Unavailable):
            copies.keep_copy(session, manifest)


def unpack(session: Session, contents: Contents, images: Sequence[Image]) -> None:
    """These images, the bases and the locked files. An import also mends, so what the store has is read again."""
    file, distinct = contents.file, {image.id: image for image in (*images, *contents.bases)}
    with session.progress.task("reading the images"):
        session.images.damage({part for image in distinct.values() for part in image.parts}, reread=True)
        for image in distinct.values():
            try:
                copy(image, [file.place()], session.images)
            except Refused:
                raise file.refusal("a layer in it is not what its record says") from None
        for sha256 in file.bundle.inputs:
            is_there = session.store.is_intact(sha256, reread=True)
            if not is_there and session.store.add(file.blob(sha256).open()) != sha256:
                raise file.refusal("it changed while it was read")


def record(session: Session, contents: Contents) -> None:
    ledger, bundle = session.ledger, contents.file.bundle
    with ledger.db.transaction():
        for manifest in contents.manifests:
            ledger.add_received_manifest(manifest)
        ledger.add_received_evidence(contents.evidence)
        ledger.add_signatures(contents.all_signatures)
        if bundle.inputs:
            ledger.note_inputs([*bundle.inputs, *(base.id for base in contents.bases)])


def _is_newest(session: Session, manifest: Manifest) -> bool:
    others = set(session.ledger.latest(manifest.name, manifest.cell)) - {manifest.id}
    rendered = map(session.ledger.manifest, others)
    return all(other.annotations.created < manifest.annotations.created for other in rendered if other)


def _merge(channel: EngineChannel, releases: Sequence[Release]) -> Refused | None:
    """One history must continue the other."""
    with channel.changing():
        _mend(channel, releases)
        history = channel.history()
        live = history.live
        shared = min(live.number, len(releases)) if live else 0
        if shared and history.release(shared) != releases[shared - 1]:
            hint = f"To take its live environment: `envbuild promote {releases[-1].manifest[:12]} {channel}`."
            message = (
                f"The images and evidence were imported, but {channel} has another history here, and was left alone."
            )
            return Refused("diverged", message, hint)
        manifest = channel.manifest(releases[-1].manifest)
        tagged = channel.tagged()
        if new := releases[shared:]:
            channel.session.ledger.note_received(release.id for release in new)
            if tagged not in (None, manifest.content.id, live and channel.manifest(live.manifest).content.id):
                hand_moves.keep_foreign_image(channel)
            channel.ensure_restorable(manifest, keep=False)
            channel.move_through(manifest, new)
        elif live == releases[-1] and not tagged:
            channel.repair(manifest)
    return None


def _mend(channel: EngineChannel, releases: Sequence[Release]) -> None:
    """An export that holds a release which this home names by its hash holds all before it as they were."""
    ledger = channel.session.ledger
    named = ledger.release_ids(str(channel))
    newest = max((release.number for release in releases if release.id in named), default=0)
    ledger.mend_releases(str(channel), releases[:newest])
