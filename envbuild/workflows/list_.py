"""list: the environments in this home or in a repository, and the channels that have released them."""

from collections.abc import Sequence

from envbuild.model.holding import PackageQuery
from envbuild.results import HeldPackage, ListResult, ManifestSummary
from envbuild.session import Session
from envbuild.workflows.reading import result
from envbuild.workflows.reading.listing import Filters, list_home, list_repository
from envbuild.workflows.reading.records import Record


def list_(session: Session, repository: str | None, holding: Sequence[str], *, live: bool) -> ListResult:
    filters = Filters(holding=[PackageQuery.parse(text) for text in holding], live=live)
    if repository is None:
        listing = list_home(session, filters)
        live_channels = None
    else:
        listing = list_repository(session, repository, filters)
        live_channels = [result.live_channel(channel) for channel in listing.channels]
    return ListResult(
        manifests=[_summary(record, listing.repository, filters) for record in listing.records],
        channels=listing.channel_names,
        repository=listing.repository,
        live=live_channels,
        error=listing.error,
    )


def _summary(record: Record, repository: str | None, filters: Filters) -> ManifestSummary:
    summary = result.summary(record, repository)
    if filters.holding:
        packages = filters.matching_packages(record.manifest)
        summary.holding = [HeldPackage(package.kind, package.name, package.version) for package in packages]
    return summary
