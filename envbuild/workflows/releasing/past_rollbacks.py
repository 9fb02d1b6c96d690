"""Reminds whoever promotes an environment that someone once rolled it back."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.model.release import Release
from envbuild.releases.channel import Channel
from envbuild.releases.channels import in_repository


def warn_of_rollbacks(channel: Channel, manifest: Manifest) -> None:
    """Looks at every channel of the same repository, because a rollback in staging matters for production too."""
    progress = channel.session.progress
    for name, read_history in _history_readers(channel):
        try:
            rollback = last_rollback_from(manifest.id, read_history())
        except (BadInput, Refused, Unavailable) as error:
            progress.warn(f"It is not known whether {manifest.label} was ever rolled back from {name}. {error.message}")
            continue
        if rollback:
            date = rollback.time[:10]
            reason = rollback.reason or "no reason was given."
            progress.warn(f"{manifest.label} was rolled back from {name} on {date} by {rollback.user}: {reason}")


def _history_readers(channel: Channel) -> Iterator[tuple[str, Callable[[], History]]]:
    """For each channel of the repository: its name, and a function that reads its history."""
    session = channel.session
    if channel.name.registry:
        for sibling in in_repository(session, session.repository(channel.name)):
            yield str(sibling), sibling.whole_history
        return
    # The channels are not opened. Opening one may wait for its lock while this command holds another lock.
    for name in session.ledger.channels():
        if ImageName.parse(name).repository == channel.name.repository:
            yield name, partial(session.ledger.history, name)


def last_rollback_from(manifest_id: str, history: History) -> Release | None:
    """The newest rollback that replaced this environment with another."""
    for release, release_before in itertools.pairwise(history.newest_first()):
        was_live = release_before.manifest == manifest_id
        # A rollback that is repeated in order to sign it stays on the same environment.
        stayed_live = release.manifest == manifest_id
        if release.action == "rollback" and was_live and not stayed_live:
            return release
    return None
