"""What to make of a channel's tag that someone has moved without envbuild."""

import itertools
from collections.abc import Sequence
from contextlib import suppress

from envbuild import workflows
from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model import release as rules
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.releases.channel import Channel

REASON = "found under the tag"
# In a registry, each release that is looked at costs requests.
_FURTHEST_BACK = 20


def gone_back_to(channel: Channel, history: History, tagged: str | None) -> Release | None:
    """The earlier release that the tag was put back on. That was a rollback, and must not be undone by the next."""
    if tagged is None:
        return None
    # What cannot be read is taken for someone's own image.
    with suppress(BadInput, Refused):
        for release in itertools.islice(history.lineage(), _FURTHEST_BACK):
            if channel.manifest(release.manifest).content.id == tagged:
                return None if release == history.live else release
    return None


def is_foreign(tagged: str | None, known: Sequence[Manifest | None]) -> bool:
    return tagged is not None and tagged not in [manifest.content.id for manifest in known if manifest]


def keep(channel: Channel, *, dry_run: bool = False) -> Manifest | None:
    """Captures the image under the tag and keeps it, as a way back."""
    session = channel.session
    if dry_run:
        session.progress.warn(f"{channel} names an image that envbuild did not put there. It would be kept.")
        return None
    tagged = channel.tagged()
    manifest = next((one for one in reversed(session.ledger.manifests()) if one.content.id == tagged), None)
    if not manifest:
        manifest = workflows.capture.record_image(session, channel.tagged_reference())
    session.ledger.hold(manifest.id)
    channel.ensure_restorable(manifest, keep=True)
    session.progress.warn(f"{channel} named an image that envbuild did not put there. It is kept as {manifest.label}.")
    return manifest


def keep_if_possible(channel: Channel, *, dry_run: bool) -> Manifest | None:
    try:
        return keep(channel, dry_run=dry_run)
    except (BadInput, Refused, Unavailable) as error:
        # Getting production back matters more than a way back to what broke it.
        message = f"Someone put {channel.tagged_reference()} there, and it was not kept. {error.message}"
        channel.session.progress.warn(message)
        return None


def adopt(channel: Channel, live: Release | None, foreign: Manifest) -> Release:
    release = rules.after(live, "adopt", foreign.id, channel.session.user, REASON)
    channel.move(foreign, release)
    return release
