"""import --to: into the site's registry, with no engine. All is checked before anything is written."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from envbuild.errors import BadInput, Refused
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName, channel_name
from envbuild.model.release import Release
from envbuild.places.repository import Repository
from envbuild.releases import copies
from envbuild.releases.export_file import ChannelHistory
from envbuild.releases.registry_channel import RegistryChannel
from envbuild.releases.registry_records import RemoteRecords
from envbuild.releases.signing.registry_signatures import signatures_in
from envbuild.releases.signing.verifier import Verifier
from envbuild.session import Session
from envbuild.workflows.importing import into_home as import_home
from envbuild.workflows.importing.contents import Contents, without_incomplete
from envbuild.workflows.importing.site_images import SiteImages
from envbuild.workflows.releasing import hand_moves
from envbuild.workflows.releasing.pushing import Pushed


def channel_in(repository: Repository, history: ChannelHistory) -> ImageName:
    return repository.name.tagged(channel_name(history.name).tag or "")


def import_to(session: Session, contents: Contents, repository: Repository, verifier: Verifier | None) -> list[Pushed]:
    names = [channel_in(repository, history) for history in contents.histories]
    if len(set(names)) < len(names):
        listed = ", ".join(history.name for history in contents.histories)
        message = f"Two of the export's channels ({listed}) have one tag, and would become one in {repository.name}."
        raise BadInput("usage", message, "Export each to a file of its own.")

    with ExitStack() as stack:
        channels = {str(name): RegistryChannel(session, name) for name in names}
        for name in sorted(channels):
            stack.enter_context(channels[name].changing())
        pairs = list(zip(channels.values(), contents.histories, strict=True))
        for channel, history in pairs:
            _require_no_conflict(channel, history.releases, contents)

        images = SiteImages(session, contents, repository)
        contents = without_incomplete(session, contents, images.lacking, str(repository.name))
        images.check(contents.with_images, verifier)

        import_home.unpack(session, contents, [])
        import_home.record(session, contents)
        pushed = [_push(session, contents, images, repository, manifest) for manifest in contents.manifests]
        for channel, history in pairs:
            _extend(channel, history.releases)
    return list(filter(None, pushed))


def _require_no_conflict(channel: RegistryChannel, releases: Sequence[Release], contents: Contents) -> None:
    """One history must continue the other."""
    history, state = channel.history(), channel.state
    shared = min(history.live.number, len(releases)) if history.live else 0
    if shared and history.release(shared) != releases[shared - 1]:
        raise _conflict(channel, releases, f"has another history here: its release {shared} is not the export's")
    is_foreign = not state.is_tagged and hand_moves.tag_was_moved_by_hand(
        state.tagged, [contents.manifest(releases[-1].manifest)]
    )
    if is_foreign and shared < len(releases):
        raise _conflict(channel, releases, "names an image that no release has put there")


def _conflict(channel: RegistryChannel, releases: Sequence[Release], trouble: str) -> Refused:
    promote = f"envbuild promote {releases[-1].manifest[:12]} {channel}"
    hint = f"To take the export's live environment all the same, import with --no-history, and then run `{promote}`."
    return Refused("diverged", f"{channel} {trouble}. Nothing was imported.", hint)


def _push(
    session: Session, contents: Contents, images: SiteImages, repository: Repository, manifest: Manifest
) -> Pushed | None:
    """Its records, and its image if the export has that."""
    signatures, remote = contents.signatures.get(manifest.id, []), signatures_in(session, repository)
    evidence = [record for record in contents.evidence if record.manifest == manifest.id]
    if manifest not in contents.with_images:
        RemoteRecords(session, repository).publish(manifest, evidence)
        remote.add(signatures)
        return None
    digest = images.send(manifest)
    copies.push_records(session, manifest, repository, evidence)
    foreign = [signature for signature in signatures if not signature.claim]
    remote.publish(digest, signatures, foreign if images.is_as_exported(manifest) else ())
    return Pushed(manifest, repository.name.tagged(manifest.tag), replace(repository.name, digest=digest))


def _extend(channel: RegistryChannel, releases: Sequence[Release]) -> None:
    live = channel.history().live
    shared = min(live.number, len(releases)) if live else 0
    # An import that was cut short, or the registry's clean-up, may have left gaps.
    channel.mend(releases[:shared])
    manifest = channel.manifest(releases[-1].manifest)
    if new := releases[shared:]:
        channel.session.ledger.note_received(release.id for release in new)
        channel.ensure_restorable(manifest, keep=False)
        channel.move_through(manifest, new)
    elif live == releases[-1] and not channel.state.tagged:
        channel.ensure_restorable(manifest, keep=False)
        channel.repair(manifest)
    elif live and live.number > shared:
        ahead = f"{channel} is at release {live.number} here, beyond the export's {shared}, and stays there."
        channel.session.progress.warn(ahead)
