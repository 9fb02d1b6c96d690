"""Reads all the manifests and channels of this home, or of a repository."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from envbuild.errors import EnvbuildError
from envbuild.model.holding import Held, Holding, everything_in
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.releases import channels
from envbuild.releases.catalog import open_catalog
from envbuild.releases.channel import Channel
from envbuild.releases.registry_channel import RegistryChannel
from envbuild.session import Session
from envbuild.workflows.reading import records
from envbuild.workflows.reading.records import Record


@dataclass(frozen=True)
class Filters:
    # An environment has to meet them all.
    holding: Sequence[Holding] = ()
    live: bool = False

    def found_in(self, manifest: Manifest) -> list[Held]:
        return sorted({held for holding in self.holding for held in holding.found_in(manifest.inventory)})


@dataclass(frozen=True)
class LiveChannel:
    channel: Channel
    live: Release
    # Where a rollback would go.
    target: Release | None
    # Its tag names another image than the live release's, or none. Only a registry is asked.
    has_drifted: bool

    @property
    def name(self) -> str:
        return str(self.channel)

    @property
    def lineage(self) -> list[Release]:
        return [self.live, self.target] if self.target else [self.live]


@dataclass(frozen=True)
class Listing:
    records: list[Record]
    channel_names: list[str]
    # These are set only for a repository.
    repository: str | None = None
    channels: list[LiveChannel] = field(default_factory=list)
    error: EnvbuildError | None = None


def list_home(session: Session, filters: Filters) -> Listing:
    remote = records.asked_briefly(session, channels.in_registries(session))
    refs = records.live_refs(session, remote)
    if filters.live:
        _fetch_released(remote, refs)
    manifests = [one for one in session.ledger.manifests() if one.id in refs or not filters.live]
    manifests = _holding(session, manifests, filters.holding)
    return Listing(records.with_refs(session, manifests, refs), session.ledger.channels())


def _fetch_released(remote: Sequence[Channel], refs: dict[str, list[str]]) -> None:
    """Another machine may have released what this home has never seen."""
    for channel in remote:
        for manifest_id, names in refs.items():
            if str(channel) in names or f"{channel}~1" in names:
                channel.fetch_evidence(channel.manifest(manifest_id))


def list_repository(session: Session, repository: str, filters: Filters) -> Listing:
    """Reads no manifest that `live` leaves out, and no evidence that either filter does."""
    catalog = open_catalog(session, repository)
    with session.progress.task(f"reading {catalog.name}"):
        catalog.require_records()
        live = catalog.read_each(live_channel, catalog.channels())
        refs = records.refs_of(((one.name, one.lineage) for one in live), 1)
        manifest_ids = refs.keys() if filters.live else refs.keys() | catalog.manifest_ids
        manifests = _holding(session, catalog.manifests(manifest_ids), filters.holding)
        catalog.fetch_evidence(manifests)
    found = records.with_refs(session, manifests, refs)
    return Listing(found, [one.name for one in live], catalog.name, live, catalog.incompleteness())


def live_channel(channel: Channel) -> LiveChannel | None:
    lineage = list(itertools.islice(channel.history().lineage(), 2))
    if not lineage:
        return None
    live, target = lineage[0], next(iter(lineage[1:]), None)
    has_drifted = isinstance(channel, RegistryChannel) and not channel.state.is_tagged
    if has_drifted:
        message = f"The tag {channel} does not name the image of its live release. See `envbuild verify {channel}`."
        channel.session.progress.warn(message)
    return LiveChannel(channel, live, target, has_drifted)


def _holding(session: Session, manifests: list[Manifest], holdings: Sequence[Holding]) -> list[Manifest]:
    if not holdings:
        return manifests
    names = {held.name for manifest in manifests for held in everything_in(manifest.inventory)}
    for holding in holdings:
        # An empty answer is good news, unless the name was mistyped.
        if manifests and not any(map(holding.names, names)):
            session.progress.warn(f"None of these environments has any version of '{holding.name}'.")
    return [manifest for manifest in manifests if all(one.found_in(manifest.inventory) for one in holdings)]
