"""Imports an export into a registry, with no engine. Everything is checked before the registry is written to."""

from collections.abc import Sequence
from contextlib import ExitStack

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
from envbuild.workflows.importing.contents import Contents, drop_incomplete_images
from envbuild.workflows.importing.histories import HistoryComparison, append_releases
from envbuild.workflows.importing.site_images import SiteImages
from envbuild.workflows.importing.storing import store_files, store_records
from envbuild.workflows.releasing.hand_moves import tag_was_moved_by_hand
from envbuild.workflows.releasing.pushing import Pushed


def channel_in(repository: Repository, history: ChannelHistory) -> ImageName:
    """An imported channel keeps its tag, and gets the name of the repository."""
    return repository.name.tagged(channel_name(history.name).tag or "")


def import_into_registry(
    session: Session, contents: Contents, repository: Repository, verifier: Verifier | None
) -> list[Pushed]:
    _require_distinct_tags(repository, contents.histories)
    releases_by_channel = {}
    for history in contents.histories:
        releases_by_channel[RegistryChannel(session, channel_in(repository, history))] = history.releases

    with ExitStack() as locks:
        # Every import takes the locks in the same order, so that two imports cannot wait for each other.
        for channel in sorted(releases_by_channel, key=str):
            locks.enter_context(channel.changing())

        for channel, releases in releases_by_channel.items():
            _require_no_conflict(channel, releases, contents)
        images = SiteImages(session, contents, repository)
        contents = drop_incomplete_images(session, contents, images.count_missing_blobs, str(repository.name))
        images.check(contents.with_images, verifier)

        # The images go straight from the file to the registry, so the store gets only the inputs of a build.
        store_files(session, contents, images=[])
        store_records(session, contents)
        pushed = []
        for manifest in contents.manifests:
            if manifest in contents.with_images:
                pushed.append(_push_with_image(session, contents, images, manifest))
            else:
                _push_records_only(session, contents, repository, manifest)
        for channel, releases in releases_by_channel.items():
            _merge_history(channel, releases)
    return pushed


def _require_distinct_tags(repository: Repository, histories: Sequence[ChannelHistory]) -> None:
    names = {channel_in(repository, history) for history in histories}
    if len(names) < len(histories):
        listed = ", ".join(history.name for history in histories)
        message = f"Two of the export's channels ({listed}) have one tag, and would become one in {repository.name}."
        raise BadInput("usage", message, "Export each to a file of its own.")


def _require_no_conflict(channel: RegistryChannel, releases: Sequence[Release], contents: Contents) -> None:
    comparison = HistoryComparison(channel.history(), releases)
    state = channel.state
    exported_live = contents.manifest(releases[-1].manifest)
    if comparison.has_diverged():
        problem = f"has another history here: its release {comparison.shared_count} is not the export's"
        raise _conflict(channel, exported_live, problem)
    # With no engine, a foreign image under the tag cannot be captured. Moving the tag would lose that image.
    has_drifted = not state.is_tagged
    if comparison.new and has_drifted and tag_was_moved_by_hand(state.tagged, [exported_live]):
        raise _conflict(channel, exported_live, "names an image that no release has put there")


def _conflict(channel: RegistryChannel, exported_live: Manifest, problem: str) -> Refused:
    promote = f"envbuild promote {exported_live.id[:12]} {channel}"
    hint = f"To release the export's live environment anyway, import with --no-history, and then run `{promote}`."
    return Refused("diverged", f"{channel} {problem}. Nothing was imported.", hint)


def _push_with_image(session: Session, contents: Contents, images: SiteImages, manifest: Manifest) -> Pushed:
    repository = images.repository
    digest = images.send(manifest)
    copies.push_records(session, manifest, repository, contents.evidence_of(manifest))

    signatures = contents.signatures.get(manifest.id, [])
    # What other tools have signed is valid only for the exported digest.
    of_other_tools = []
    if images.keeps_digest(manifest):
        of_other_tools = [signature for signature in signatures if not signature.claim]
    signatures_in(session, repository).publish(digest, signatures, of_other_tools)
    return Pushed.to(repository, manifest, digest)


def _push_records_only(session: Session, contents: Contents, repository: Repository, manifest: Manifest) -> None:
    RemoteRecords(session, repository).publish(manifest, contents.evidence_of(manifest))
    signatures_in(session, repository).add(contents.signatures.get(manifest.id, []))


def _merge_history(channel: RegistryChannel, releases: Sequence[Release]) -> None:
    comparison = HistoryComparison(channel.history(), releases)
    live = comparison.here.live
    # An interrupted import, or the registry's clean-up, may have left gaps in the history.
    channel.record_missing(comparison.shared)

    manifest = channel.manifest(releases[-1].manifest)
    if comparison.new:
        append_releases(channel, comparison.new, manifest)
    elif comparison.is_identical() and not channel.state.tagged:
        channel.ensure_restorable(manifest, make_backup=False)
        channel.repair(manifest)
    elif live and live.number > len(releases):
        message = f"{channel} is at release {live.number} here, beyond the export's {len(releases)}, and stays there."
        channel.session.progress.warn(message)
