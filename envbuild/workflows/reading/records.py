"""A manifest with its evidence and its channels, as `show`, `list` and `report` need it."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model import gate
from envbuild.model.coverage import Coverage, coverage_of
from envbuild.model.evidence import Evidence, Observation
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.places.repository import READS_AT_ONCE
from envbuild.releases import channels
from envbuild.releases.channel import Channel
from envbuild.results.records import Standing
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.reading.refs import counts_back

# For each manifest id, the REFs that name it through a channel, such as `train:prod` and `train:staging~1`.
ChannelRefs = dict[str, list[str]]


@dataclass(frozen=True)
class Record:
    """What is known about one environment."""

    manifest: Manifest
    evidence: list[Evidence]
    # The REFs that name it through a channel.
    channels: list[str]
    # By channel name, the last release that made the environment live. Only `show` fills this in.
    releases: dict[str, Release] = field(default_factory=dict)

    @cached_property
    def verdict(self) -> gate.Verdict:
        return gate.judge(self.manifest, self.evidence, gate.Target())

    @cached_property
    def passed_on(self) -> list[str]:
        """The drivers on which the environment has passed."""
        return gate.proven_drivers(self.manifest, self.evidence)

    @cached_property
    def failed_on(self) -> list[str]:
        """The drivers on which the environment has failed."""
        return gate.failed_drivers(self.manifest, self.evidence)

    @cached_property
    def coverage(self) -> list[Coverage]:
        return coverage_of(self.manifest, self.evidence)

    @property
    def open_failures(self) -> list[Observation]:
        """These include failures on a card that the environment is not meant for, which block nothing."""
        failures: list[Observation] = []
        for coverage in self.coverage:
            failures += coverage.failures
        return failures

    @property
    def live_on(self) -> list[str]:
        """The channels on which the environment is live, and not only a rollback target."""
        return [ref for ref in self.channels if not counts_back(ref)]

    @property
    def standing(self) -> Standing:
        if self.verdict.blocking:
            return "mixed" if self.passed_on else "failed"
        return "passed" if self.verdict.passes else "unproven"


def describe(session: Session, manifests: list[Manifest], registry_channels: Sequence[Channel] = ()) -> list[Record]:
    return to_records(session, manifests, live_refs(session, registry_channels))


def to_records(session: Session, manifests: list[Manifest], refs: ChannelRefs) -> list[Record]:
    records = []
    for manifest in manifests:
        records.append(Record(manifest, session.ledger.evidence(manifest.id), refs.get(manifest.id, [])))
    return records


def live_refs(session: Session, registry_channels: Sequence[Channel]) -> ChannelRefs:
    """The live release and the rollback target of each channel on an engine, and of each given channel.

    Other channels in registries are left out, because only a registry knows what is live there.
    """
    all_channels = [*channels.on_engines(session), *registry_channels]
    lineages = in_parallel(_live_and_target, all_channels, READS_AT_ONCE)
    names = [str(channel) for channel in all_channels]
    return channel_refs(dict(zip(names, lineages, strict=True)), depth=1)


def _live_and_target(channel: Channel) -> list[Release]:
    try:
        return list(itertools.islice(channel.history().lineage(), 2))
    except (BadInput, Refused, Unavailable) as error:
        channel.session.progress.warn(f"What is live on {channel} is not known. {error.message}")
        return []


def released_manifests(session: Session, depth: int) -> ChannelRefs:
    """The live release of each channel, and its next `depth` rollback targets.

    This asks no registry. A channel in a registry is taken to be as this home last left it.
    """
    lineages = {str(channel): channel.history().lineage() for channel in channels.on_engines(session)}
    for name in channels.in_registries(session):
        lineages[name] = _lineage_among(session.ledger.releases(name))
    return channel_refs(lineages, depth)


def _lineage_among(releases: Sequence[Release]) -> Iterator[Release]:
    """Follows the parents from the newest release, until it reaches a release that is not in the list."""
    unvisited = {release.number: release for release in releases}
    number = max(unvisited, default=None)
    while number in unvisited:
        release = unvisited.pop(number)
        yield release
        number = release.parent


def channel_refs(lineages: Mapping[str, Iterable[Release]], depth: int) -> ChannelRefs:
    """`lineages` has, for each channel name, the live release followed by one rollback target after another."""
    refs: ChannelRefs = {}
    for channel, lineage in lineages.items():
        for steps_back, release in enumerate(itertools.islice(lineage, depth + 1)):
            ref = f"{channel}~{steps_back}" if steps_back else channel
            refs.setdefault(release.manifest, []).append(ref)
    return refs


def open_with_short_timeouts(session: Session, names: Iterable[str]) -> list[Channel]:
    """Opens channels in registries that the user has not asked about. A registry that is down costs little time."""
    opened = [channels.open_channel(session, name) for name in names]
    for channel in opened:
        session.repository(channel.name).be_brief()
    return opened
