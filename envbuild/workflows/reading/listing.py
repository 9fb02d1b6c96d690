"""Reads all the manifests and channels of this home, or of a repository."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from envbuild.errors import EnvbuildError
from envbuild.model.holding import InventoryEntry, PackageQuery, everything_in
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.releases import channels
from envbuild.releases.catalog import open_catalog
from envbuild.releases.channel import Channel
from envbuild.releases.registry_channel import RegistryChannel
from envbuild.session import Session
from envbuild.workflows.reading import records
from envbuild.workflows.reading.records import ChannelRefs, Record


@dataclass(frozen=True)
class Filters:
    # The queries of --holding. An environment has to match all of them.
    holding: Sequence[PackageQuery] = ()
    # If True, only live releases and their rollback targets are listed.
    live: bool = False

    def matching_packages(self, manifest: Manifest) -> list[InventoryEntry]:
        packages = set()
        for query in self.holding:
            packages.update(query.found_in(manifest.inventory))
        return sorted(packages)


@dataclass(frozen=True)
class LiveChannel:
    """A channel that has a live release."""

    channel: Channel
    live: Release
    # The rollback target.
    target: Release | None
    # True if the tag does not name the live release's image. This is checked only in a registry.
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
    # `list_home` leaves these three unset.
    repository: str | None = None
    channels: list[LiveChannel] = field(default_factory=list)
    error: EnvbuildError | None = None


def list_home(session: Session, filters: Filters) -> Listing:
    registry_channels = records.open_with_short_timeouts(session, channels.in_registries(session))
    refs = records.live_refs(session, registry_channels)
    if filters.live:
        _fetch_released(registry_channels, refs)
    manifests = session.ledger.manifests()
    if filters.live:
        manifests = [manifest for manifest in manifests if manifest.id in refs]
    manifests = _filter_by_packages(session, manifests, filters.holding)
    return Listing(records.to_records(session, manifests, refs), channel_names=session.ledger.channels())


def _fetch_released(registry_channels: Sequence[Channel], refs: ChannelRefs) -> None:
    """Another machine may have released an environment that this home has never seen."""
    for channel in registry_channels:
        for manifest_id, names in refs.items():
            if str(channel) in names or f"{channel}~1" in names:
                channel.fetch_evidence(channel.manifest(manifest_id))


def list_repository(session: Session, repository: str, filters: Filters) -> Listing:
    """To save requests, each filter is applied as early as it can be, and evidence is fetched last."""
    catalog = open_catalog(session, repository)
    with session.progress.task(f"reading {catalog.name}"):
        catalog.require_records()
        live_channels = catalog.read_each(read_live_channel, catalog.channels())
        refs = refs_of(live_channels)
        manifest_ids = set(refs)
        if not filters.live:
            manifest_ids.update(catalog.manifest_ids)
        manifests = _filter_by_packages(session, catalog.manifests(manifest_ids), filters.holding)
        catalog.fetch_evidence(manifests)
    return Listing(
        records=records.to_records(session, manifests, refs),
        channel_names=[channel.name for channel in live_channels],
        repository=catalog.name,
        channels=live_channels,
        error=catalog.incompleteness(),
    )


def refs_of(live_channels: Sequence[LiveChannel]) -> ChannelRefs:
    return records.channel_refs({channel.name: channel.lineage for channel in live_channels}, depth=1)


def read_live_channel(channel: Channel) -> LiveChannel | None:
    """None if the channel has no release."""
    history = channel.history()
    if not history.live:
        return None
    target = history.parent_of(history.live)
    has_drifted = isinstance(channel, RegistryChannel) and not channel.state.is_tagged
    if has_drifted:
        message = f"The tag {channel} does not name the image of its live release. See `envbuild verify {channel}`."
        channel.session.progress.warn(message)
    return LiveChannel(channel, history.live, target, has_drifted)


def _filter_by_packages(session: Session, manifests: list[Manifest], queries: Sequence[PackageQuery]) -> list[Manifest]:
    if not queries or not manifests:
        return manifests
    _warn_of_unknown_names(session, manifests, queries)
    return [manifest for manifest in manifests if _matches_all(manifest, queries)]


def _matches_all(manifest: Manifest, queries: Sequence[PackageQuery]) -> bool:
    return all(query.found_in(manifest.inventory) for query in queries)


def _warn_of_unknown_names(session: Session, manifests: list[Manifest], queries: Sequence[PackageQuery]) -> None:
    """In a search for a vulnerable package, a mistyped name would otherwise look like good news."""
    installed_names: set[str] = set()
    for manifest in manifests:
        installed_names.update(package.name for package in everything_in(manifest.inventory))
    for query in queries:
        if not any(query.names(name) for name in installed_names):
            session.progress.warn(f"None of these environments has any version of '{query.name}'.")
