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
    """On any channel of the same repository: what failed in staging is news for production."""
    progress = channel.session.progress
    for name, read_history in _histories(channel):
        try:
            rollback = _last_rollback_from(manifest, read_history())
        except (BadInput, Refused, Unavailable) as error:
            progress.warn(f"It is not known whether {manifest.label} was ever rolled back from {name}. {error.message}")
            continue
        if rollback:
            event = f"{manifest.label} was rolled back from {name} on {rollback.time[:10]} by {rollback.user}"
            progress.warn(f"{event}: {rollback.reason or 'no reason was given.'}")


def _histories(channel: Channel) -> Iterator[tuple[str, Callable[[], History]]]:
    session = channel.session
    if channel.name.registry:
        for sibling in in_repository(session, session.repository(channel.name)):
            yield str(sibling), sibling.whole_history
        return
    # Straight from the records: opening a channel may wait for its lock, while this command holds another.
    for name in session.ledger.channels():
        if ImageName.parse(name).repository == channel.name.repository:
            yield name, partial(session.ledger.history, name)


def _last_rollback_from(manifest: Manifest, history: History) -> Release | None:
    for release, before in itertools.pairwise(history.newest_first()):
        # A rollback that is repeated to sign it stays on the same environment.
        if release.action == "rollback" and before.manifest == manifest.id != release.manifest:
            return release
    return None
