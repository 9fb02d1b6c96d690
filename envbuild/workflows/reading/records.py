"""A manifest with its evidence and its channels, as `show`, `list` and `report` need it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model import gate
from envbuild.model.coverage import Coverage, coverage_of
from envbuild.model.evidence import Evidence, Observation
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.releases import channels
from envbuild.releases.channel import Channel
from envbuild.results.records import Standing
from envbuild.session import Session
from envbuild.tasks import in_parallel

_CHANNELS_AT_ONCE = 8


@dataclass(frozen=True)
class Record:
    manifest: Manifest
    evidence: list[Evidence]
    channels: list[str]
    # By channel, the last release that made it live. Only `show` looks for them.
    releases: dict[str, Release] = field(default_factory=dict)

    @cached_property
    def verdict(self) -> gate.Verdict:
        return gate.judge(self.manifest, self.evidence, gate.Target())

    @cached_property
    def passed_on(self) -> list[str]:
        return gate.proven_drivers(self.manifest, self.evidence)

    @cached_property
    def failed_on(self) -> list[str]:
        return gate.failed_drivers(self.manifest, self.evidence)

    @cached_property
    def coverage(self) -> list[Coverage]:
        return coverage_of(self.manifest, self.evidence)

    @property
    def standing_failures(self) -> list[Observation]:
        """Also those on a card that it is not for, which block nothing."""
        return [failure for one in self.coverage for failure in one.failures]

    @property
    def live_on(self) -> list[str]:
        """Its channels, less those of which it is only the rollback target."""
        return [ref for ref in self.channels if "~" not in ref]

    @property
    def standing(self) -> Standing:
        if self.verdict.blocking:
            return "mixed" if self.passed_on else "failed"
        return "passed" if self.verdict.passes else "unproven"


def held_by_releases(session: Session, depth: int) -> dict[str, list[str]]:
    """Manifest ids of the live releases and their next `depth` rollback targets, with the REFs that name them.

    No registry is asked: of a channel there, these are as this home last left them.
    """
    lineages = {str(channel): channel.history().lineage() for channel in channels.on_engines(session)}
    for name in channels.in_registries(session):
        lineages[name] = _own_lineage(session.ledger.releases(name))
    return refs_of(lineages.items(), depth)


def _own_lineage(releases: Sequence[Release]) -> Iterator[Release]:
    unvisited = {release.number: release for release in releases}
    number = max(unvisited, default=None)
    while number in unvisited:
        release = unvisited.pop(number)
        yield release
        number = release.parent


def refs_of(lineages: Iterable[tuple[str, Iterable[Release]]], depth: int) -> dict[str, list[str]]:
    refs: dict[str, list[str]] = {}
    for channel, lineage in lineages:
        for back, release in enumerate(itertools.islice(lineage, depth + 1)):
            refs.setdefault(release.manifest, []).append(f"{channel}~{back}" if back else channel)
    return refs


def describe(session: Session, manifests: list[Manifest], remote: Sequence[Channel] = ()) -> list[Record]:
    return with_refs(session, manifests, live_refs(session, remote))


def with_refs(session: Session, manifests: list[Manifest], refs: dict[str, list[str]]) -> list[Record]:
    return [Record(one, session.ledger.evidence(one.id), refs.get(one.id, [])) for one in manifests]


def live_refs(session: Session, remote: Sequence[Channel]) -> dict[str, list[str]]:
    """Of this home's channels, and those in registries that are given: memory cannot tell what is live there."""

    def live_and_target(channel: Channel) -> tuple[str, list[Release]]:
        try:
            return str(channel), list(itertools.islice(channel.history().lineage(), 2))
        except (BadInput, Refused, Unavailable) as error:
            session.progress.warn(f"What is live on {channel} is not known. {error.message}")
            return str(channel), []

    return refs_of(in_parallel(live_and_target, [*channels.on_engines(session), *remote], _CHANNELS_AT_ONCE), 1)


def asked_briefly(session: Session, names: Iterable[str]) -> list[Channel]:
    """A registry that is down costs a warning, and little time."""
    opened = [channels.open_channel(session, name) for name in names]
    for channel in opened:
        session.repository(channel.name).be_brief()
    return opened
