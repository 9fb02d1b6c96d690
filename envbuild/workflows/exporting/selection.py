"""Chooses the environments, the histories and the images that go into an export."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from envbuild.errors import BadInput
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.places.repository import Repository
from envbuild.releases.channel import Channel
from envbuild.session import Session
from envbuild.workflows.reading.refs import channel_of, counts_back, in_registry, look_up, resolve


@dataclass
class Selection:
    # By manifest id. Those that the user asked for come first, and `asked` has their ids.
    manifests: dict[str, Manifest] = field(default_factory=dict)
    asked: list[str] = field(default_factory=list)
    # Manifest ids. If a required image is lost, the export fails. If an optional image is lost, it only warns.
    required_images: set[str] = field(default_factory=set)
    optional_images: set[str] = field(default_factory=set)
    # By manifest id, the repository that a REF has named.
    repositories: dict[str, Repository] = field(default_factory=dict)
    # Oldest release first.
    histories: dict[Channel, list[Release]] = field(default_factory=dict)
    # The environments that the receiving site already has, by the REF that --without gave.
    at_site: dict[str, Manifest] = field(default_factory=dict)


def name_at_site(channel: Channel) -> str:
    """The channel's name without its registry, which the receiving site cannot reach."""
    return f"{channel.name.path}:{channel.name.tag}"


def select(
    session: Session, refs: Sequence[str], without: Sequence[str], *, evidence_only: bool, keep: int | None
) -> Selection:
    """`keep` limits how many rollback targets of each channel have their image exported."""
    selection = Selection()
    for ref in refs:
        manifest = resolve(session, ref)
        selection.manifests[manifest.id] = manifest
        if name := in_registry(ref, manifest):
            selection.repositories[manifest.id] = session.repository(name)
    selection.asked = list(selection.manifests)
    if evidence_only:
        return selection

    selection.required_images.update(selection.asked)
    for ref in refs:
        # `CHANNEL~N` exports one environment, and no history.
        channel = None if counts_back(ref) else channel_of(session, ref)
        if channel and channel not in selection.histories:
            _add_history(selection, channel)
    # Reading the histories has fetched their manifests, so even a new machine can find an id that --without gives.
    selection.at_site = {ref: look_up(session, ref) for ref in without}
    for channel in selection.histories:
        _add_images(selection, channel, keep)
    return selection


def _add_history(selection: Selection, channel: Channel) -> None:
    if any(name_at_site(other) == name_at_site(channel) for other in selection.histories):
        message = f"Two of the channels would both arrive as {name_at_site(channel)}."
        raise BadInput("usage", message, "Export each to a file of its own.")
    releases = list(channel.whole_history().newest_first())
    releases.reverse()
    selection.histories[channel] = releases

    known = channel.known_manifests({release.manifest for release in releases})
    for manifest_id in dict.fromkeys(release.manifest for release in releases):
        # For a manifest whose record is lost, `channel.manifest` raises the right error.
        manifest = known.get(manifest_id) or channel.manifest(manifest_id)
        selection.manifests[manifest_id] = manifest
        channel.fetch_evidence(manifest)
        if channel.name.registry:
            selection.repositories.setdefault(manifest_id, channel.session.repository(channel.name))


def _add_images(selection: Selection, channel: Channel, keep: int | None) -> None:
    releases = selection.histories[channel]
    most_releases = None if keep is None else keep + 1
    lineage = [release.manifest for release in itertools.islice(channel.history().lineage(), most_releases)]
    live_and_rollback_target = lineage[:2]
    selection.required_images.update(live_and_rollback_target)

    candidates = {release.manifest for release in releases} if keep is None else set(lineage)
    selection.optional_images |= candidates - _already_at_site(releases, selection.at_site.values())


def _already_at_site(releases: Sequence[Release], at_site: Iterable[Manifest]) -> set[str]:
    """A site that has one of a channel's environments also received all earlier ones, in the same export."""
    manifest_ids = [release.manifest for release in releases]
    received: set[str] = set()
    for manifest in at_site:
        if manifest.id in manifest_ids:
            position = manifest_ids.index(manifest.id)
            received.update(manifest_ids[: position + 1])
    return received
