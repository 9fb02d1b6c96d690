"""history: who released what on a channel, when and why."""

from envbuild.releases.channels import open_channel
from envbuild.results import HistoryResult
from envbuild.session import Session
from envbuild.workflows import as_results
from envbuild.workflows.reading.histories import read_history


def history(session: Session, channel_text: str) -> HistoryResult:
    found = read_history(open_channel(session, channel_text))
    return HistoryResult(
        channel=channel_text,
        releases=[as_results.release(release) for release in found.releases],
        labels=as_results.labels(*found.manifests.values()),
        error=found.damage,
    )
