"""Collects the data of a report: cells, environments, channels and their histories."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envbuild.errors import BadInput, EnvbuildError, Refused, Unavailable
from envbuild.matrix.load import load_matrix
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
from envbuild.workflows.reading.histories import ChannelReleases, read_history
from envbuild.workflows.reading.listing import Listing, LiveChannel
from envbuild.workflows.reading.records import Record
from envbuild.workflows.reporting.cells import ReportedCell, cells_of_matrix, cells_on_record

_CHANNELS_AT_ONCE = 4


@dataclass(frozen=True)
class ReportedRelease:
    release: Release
    # None if the manifest's record is lost.
    manifest: Manifest | None
    # The environment that was live before this release, and the changes since then.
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
    # The command's warnings. They are printed on the page, because its readers do not see the command's output.
    warnings: list[str]
    error: EnvbuildError | None


def gather(session: Session, subject: str, repository: str | None) -> Report:
    """`subject` is a matrix or a repository. A matrix's records come from `repository`, or else from the home."""
    if _is_repository(subject):
        if repository is not None:
            raise BadInput("usage", "--repository goes with a matrix.", f"Leave it out, to report on {subject}.")
        found = _list_repository(session, subject)
        return _report(session, subject, cells_on_record(found.records), found)

    matrix = load_matrix(Path(subject))
    if repository is None:
        found = _list_home(session, matrix.name)
        last_rendered = session.ledger.latest(matrix.name)
    else:
        found = _list_repository(session, repository)
        last_rendered = []
    return _report(session, matrix.name, cells_of_matrix(matrix, found.records, last_rendered), found)


def _is_repository(subject: str) -> bool:
    if Path(subject).is_file() or subject.endswith((".yaml", ".yml")):
        return False
    if "://" in subject or "@" in subject:
        # This may contain a password. The error for a bad repository hides that, and the error for a file would not.
        return True
    return ImageName.is_valid(subject) and bool(ImageName.parse(subject).registry)


def _list_repository(session: Session, repository: str) -> Listing:
    return listing.list_repository(session, repository, listing.Filters())


def _list_home(session: Session, matrix_name: str) -> Listing:
    """The matrix's environments in this home, and the channels on which one of them is live or the rollback target."""
    registry_channels = records.open_with_short_timeouts(session, channels.in_registries(session))
    candidates = [*channels.on_engines(session), *registry_channels]
    states = in_parallel(lambda channel: _read_if_of_matrix(channel, matrix_name), candidates, _CHANNELS_AT_ONCE)
    live_channels = [state for state in states if state]

    refs = listing.refs_of(live_channels)
    manifests = []
    for manifest in session.ledger.manifests():
        if manifest.name == matrix_name or manifest.id in refs:
            manifests.append(manifest)
    return Listing(
        records=records.to_records(session, manifests, refs),
        channel_names=[state.name for state in live_channels],
        channels=live_channels,
    )


def _read_if_of_matrix(channel: Channel, matrix_name: str) -> LiveChannel | None:
    """Also fetches the evidence of the channel's live release and rollback target."""
    try:
        state = listing.read_live_channel(channel)
        if not state:
            return None
        manifests = [channel.manifest(release.manifest) for release in state.lineage]
        if not any(manifest.name == matrix_name for manifest in manifests):
            return None
        for manifest in manifests:
            channel.fetch_evidence(manifest)
        return state
    except (BadInput, Refused, Unavailable) as error:
        channel.session.progress.warn(f"What is live on {channel} is not known. {error.message}")
        return None


def _report(session: Session, title: str, cells: list[ReportedCell], found: Listing) -> Report:
    reported_channels = in_parallel(_reported_channel, found.channels, _CHANNELS_AT_ONCE)
    first_error = found.error
    for channel in reported_channels:
        if channel.damage:
            session.progress.warn(channel.damage.message)
            first_error = first_error or channel.damage
    return Report(
        title=title,
        repository=found.repository,
        time=now(),
        cells=cells,
        records=found.records,
        channels=reported_channels,
        warnings=session.progress.warnings,
        error=first_error,
    )


def _reported_channel(state: LiveChannel) -> ReportedChannel:
    history = read_history(state.channel)
    return ReportedChannel(
        state=state,
        pinned=_pinned_name(state),
        releases=_releases_with_changes(state.channel.session, history),
        damage=history.damage,
    )


def _releases_with_changes(session: Session, history: ChannelReleases) -> list[ReportedRelease]:
    """Newest first."""
    releases = []
    previous: Manifest | None = None
    for release in history.releases:
        manifest = history.manifests.get(release.manifest)
        changes = difference(session, previous, manifest) if previous and manifest else []
        releases.append(ReportedRelease(release, manifest, previous, changes))
        previous = manifest
    return list(reversed(releases))


def _pinned_name(state: LiveChannel) -> str | None:
    """The digest comes from the live release's pushed tag, because the channel's tag may have drifted."""
    channel = state.channel
    if not channel.name.registry:
        return None
    repository = channel.session.repository(channel.name)
    manifest = channel.manifest(state.live.manifest)
    # Reading the channel has already warned of a policy that keeps the image from being pulled.
    with suppress(Blocked):
        if image := repository.for_platform(manifest.tag, manifest.platform):
            return str(copies.pinned_name(repository, image))
    return None
