"""Which environments and histories go into an export, and of which the image goes too."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from envbuild.errors import BadInput
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.places.repository import Repository
from envbuild.releases.channel import Channel
from envbuild.session import Session
from envbuild.workflows.reading.refs import channel_of, in_registry, look_up, resolve


@dataclass
class Selection:
    # All by manifest id. The manifests that were asked for come first.
    manifests: dict[str, Manifest] = field(default_factory=dict)
    asked: list[str] = field(default_factory=list)
    # The images that the export cannot do without, and those that it carries if they are still to be had.
    required: set[str] = field(default_factory=set)
    wanted: set[str] = field(default_factory=set)
    # Where a REF has named one.
    repositories: dict[str, Repository] = field(default_factory=dict)
    # Oldest release first.
    histories: dict[Channel, list[Release]] = field(default_factory=dict)
    # What --without names, by its REF.
    at_site: dict[str, Manifest] = field(default_factory=dict)


def name_at_site(channel: Channel) -> str:
    """The site cannot reach this registry, so its host is no part of the name."""
    return f"{channel.name.path}:{channel.name.tag}"


def select(
    session: Session, refs: Sequence[str], without: Sequence[str], *, evidence_only: bool, keep: int | None
) -> Selection:
    selection = Selection()
    for ref in refs:
        manifest = resolve(session, ref)
        selection.manifests[manifest.id] = manifest
        if name := in_registry(ref, manifest):
            selection.repositories[manifest.id] = session.repository(name)
    selection.asked = list(selection.manifests)
    if evidence_only:
        return selection

    selection.required.update(selection.asked)
    for ref in refs:
        if "~" not in ref and (channel := channel_of(session, ref)) and channel not in selection.histories:
            _add_history(selection, channel)
    # After the histories, so that a fresh machine knows the ids in them.
    selection.at_site = {ref: look_up(session, ref) for ref in without}
    for channel in selection.histories:
        _add_images(selection, channel, keep)
    return selection


def _add_history(selection: Selection, channel: Channel) -> None:
    if any(name_at_site(other) == name_at_site(channel) for other in selection.histories):
        message = f"Two of the channels would both arrive as {name_at_site(channel)}."
        raise BadInput("usage", message, "Export each to a file of its own.")
    releases = selection.histories[channel] = list(channel.whole_history().newest_first())[::-1]
    known = channel.known_manifests({release.manifest for release in releases})
    for manifest_id in dict.fromkeys(release.manifest for release in releases):
        manifest = selection.manifests[manifest_id] = known.get(manifest_id) or channel.manifest(manifest_id)
        channel.fetch_evidence(manifest)
        if channel.name.registry:
            selection.repositories.setdefault(manifest_id, channel.session.repository(channel.name))


def _add_images(selection: Selection, channel: Channel, keep: int | None) -> None:
    releases, count = selection.histories[channel], None if keep is None else keep + 1
    lineage = [release.manifest for release in itertools.islice(channel.history().lineage(), count)]
    selection.required.update(lineage[:2])
    in_reach = {release.manifest for release in releases} if keep is None else set(lineage)
    selection.wanted |= in_reach - _arrived_earlier(releases, selection.at_site.values())


def _arrived_earlier(releases: Sequence[Release], at_site: Iterable[Manifest]) -> set[str]:
    """A site that has one of a channel's environments got all before it in the same export."""
    ids = [release.manifest for release in releases]
    count = max((ids.index(manifest.id) + 1 for manifest in at_site if manifest.id in ids), default=0)
    return set(ids[:count])
