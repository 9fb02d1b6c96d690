"""history: who released what on a channel, when and why."""

from envbuild.errors import Refused
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.releases.channels import open_channel
from envbuild.results import HistoryResult
from envbuild.session import Session
from envbuild.workflows import as_results
from envbuild.workflows.reading.refs import no_history


def history(session: Session, channel: str) -> HistoryResult:
    entries, damage = read_history(session, channel)
    return HistoryResult(
        channel=channel,
        releases=[as_results.release(release) for release, _ in entries],
        labels=as_results.labels(*(manifest for _, manifest in entries)),
        error=damage,
    )


def read_history(session: Session, channel_text: str) -> tuple[list[tuple[Release, Manifest | None]], Refused | None]:
    """Each release with its manifest, oldest first. Where the chain is broken: those after the break, and the error."""
    channel = open_channel(session, channel_text)
    chain = channel.whole_history()
    if not chain.live:
        raise no_history(channel)
    releases, damage = [], None
    try:
        for release in chain.newest_first():
            releases.append(release)
    except Refused as error:
        damage = error
    manifests = channel.known_manifests({release.manifest for release in releases})
    return [(release, manifests.get(release.manifest)) for release in reversed(releases)], damage
