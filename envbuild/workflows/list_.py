"""list: what is on record in this home or in a repository, and which of it is approved."""

from collections.abc import Sequence

from envbuild.model.holding import Holding
from envbuild.results import HeldPackage, ListResult, ManifestSummary
from envbuild.session import Session
from envbuild.workflows.reading import result
from envbuild.workflows.reading.listing import Filters, list_home, list_repository
from envbuild.workflows.reading.records import Record


def list_(session: Session, repository: str | None, holding: Sequence[str], *, live: bool) -> ListResult:
    filters = Filters([Holding.parse(text) for text in holding], live)
    listing = list_home(session, filters) if repository is None else list_repository(session, repository, filters)
    return ListResult(
        manifests=[_summary(record, listing.repository, filters) for record in listing.records],
        channels=listing.channel_names,
        repository=listing.repository,
        live=list(map(result.live_channel, listing.channels)) if listing.repository else None,
        error=listing.error,
    )


def _summary(record: Record, repository: str | None, filters: Filters) -> ManifestSummary:
    summary = result.summary(record, repository)
    if filters.holding:
        summary.holding = [HeldPackage(*held) for held in filters.found_in(record.manifest)]
    return summary
