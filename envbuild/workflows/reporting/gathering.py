"""Gathers what a matrix or a repository has to tell colleagues."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envbuild.errors import BadInput, EnvbuildError, Refused, Unavailable
from envbuild.matrix.load import LoadedMatrix, load_matrix
from envbuild.model.difference import Change
from envbuild.model.document import now
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.model.release import Release
from envbuild.places.registry_errors import Blocked
from envbuild.releases import channels, copies
from envbuild.releases.channel import Channel
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.reading import listing, records
from envbuild.workflows.reading.difference import difference
from envbuild.workflows.reading.histories import read_history
from envbuild.workflows.reading.listing import Listing, LiveChannel
from envbuild.workflows.reading.records import Record
from envbuild.workflows.reporting.cells import ReportedCell, cells_of_matrix, cells_on_record

_CHANNELS_AT_ONCE = 4


@dataclass(frozen=True)
class ReportedRelease:
    release: Release
    # None if its record is gone.
    manifest: Manifest | None
    # What was live before it, and what differs from that.
    previous: Manifest | None
    changes: list[Change]


@dataclass(frozen=True)
class ReportedChannel:
    state: LiveChannel
    # The live image by its digest, for a channel in a registry.
    pinned: str | None
    # Newest first.
    releases: list[ReportedRelease]
    damage: EnvbuildError | None


@dataclass(frozen=True)
class Report:
    title: str
    repository: str | None
    time: str
    cells: list[ReportedCell]
    records: list[Record]
    channels: list[ReportedChannel]
    # A page outlives the command, so it has to carry them.
    warnings: list[str]
    error: EnvbuildError | None


def gather(session: Session, subject: str, repository: str | None) -> Report:
    """`repository` gives a matrix the records of a registry, in place of this home's."""
    if not _is_repository(subject):
        matrix = load_matrix(Path(subject))
        found = _in_home(session, matrix) if repository is None else _in_repository(session, repository)
        last_rendered = session.ledger.latest(matrix.name) if repository is None else []
        return _report(session, matrix.name, cells_of_matrix(matrix, found.records, last_rendered), found)
    if repository is not None:
        raise BadInput("usage", "--repository goes with a matrix.", f"Leave it out, to report on {subject}.")
    found = _in_repository(session, subject)
    return _report(session, subject, cells_on_record(found.records), found)


def _is_repository(subject: str) -> bool:
    if Path(subject).is_file() or subject.endswith((".yaml", ".yml")):
        return False
    # An address with a scheme or a login is refused as a repository, which repeats no secret.
    if "://" in subject or "@" in subject:
        return True
    return ImageName.is_valid(subject) and bool(ImageName.parse(subject).registry)


def _in_repository(session: Session, repository: str) -> Listing:
    return listing.list_repository(session, repository, listing.Filters())


def _in_home(session: Session, matrix: LoadedMatrix) -> Listing:
    """The environments of that name, and the channels that hold one of them."""
    remote = records.asked_briefly(session, channels.in_registries(session))

    def if_ours(channel: Channel) -> LiveChannel | None:
        try:
            state = listing.live_channel(channel)
            held = [channel.manifest(one.manifest) for one in state.lineage] if state else []
            if matrix.name not in {manifest.name for manifest in held}:
                return None
            for manifest in held:
                channel.fetch_evidence(manifest)
            return state
        except (BadInput, Refused, Unavailable) as error:
            session.progress.warn(f"What is live on {channel} is not known. {error.message}")
            return None

    live = list(filter(None, in_parallel(if_ours, [*channels.on_engines(session), *remote], _CHANNELS_AT_ONCE)))
    refs = records.refs_of(((one.name, one.lineage) for one in live), 1)
    manifests = [one for one in session.ledger.manifests() if one.name == matrix.name or one.id in refs]
    return Listing(records.with_refs(session, manifests, refs), [one.name for one in live], channels=live)


def _report(session: Session, title: str, cells: list[ReportedCell], found: Listing) -> Report:
    reported = in_parallel(lambda state: _with_history(session, state), found.channels, _CHANNELS_AT_ONCE)
    damage = [channel.damage for channel in reported if channel.damage]
    for error in damage:
        session.progress.warn(error.message)
    first_error = found.error or next(iter(damage), None)
    return Report(
        title, found.repository, now(), cells, found.records, reported, session.progress.warnings, first_error
    )


def _with_history(session: Session, state: LiveChannel) -> ReportedChannel:
    found = read_history(state.channel)
    history = [(release, found.manifests.get(release.manifest)) for release in found.releases]
    return ReportedChannel(state, _pinned(state), _with_changes(session, history), found.damage)


def _with_changes(session: Session, history: Sequence[tuple[Release, Manifest | None]]) -> list[ReportedRelease]:
    releases = []
    previous: Manifest | None = None
    for one, manifest in history:
        changes = difference(session, previous, manifest) if previous and manifest else []
        releases.append(ReportedRelease(one, manifest, previous, changes))
        previous = manifest
    return releases[::-1]


def _pinned(state: LiveChannel) -> str | None:
    """By the permanent tag, since the channel's own may have drifted."""
    channel = state.channel
    if not channel.name.registry:
        return None
    repository, manifest = channel.session.repository(channel.name), channel.manifest(state.live.manifest)
    # Reading the channel has already warned of a policy that keeps the image from being pulled.
    with suppress(Blocked):
        if image := repository.for_platform(manifest.tag, manifest.platform):
            return str(copies.pinned_name(repository, image))
    return None
