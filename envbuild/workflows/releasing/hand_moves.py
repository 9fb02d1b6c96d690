"""Finds and records a move of a channel's tag that someone made without envbuild, such as with `docker tag`.

The tag may have been put back on an earlier release, which counts as a rollback. Any other image under the tag is
called foreign here.
"""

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

# The reason in every release that records a move by hand. Histories store it, and signing compares it.
REASON = "found under the tag"
# The search is limited because, in a registry, each release costs requests.
_MAX_RELEASES_SEARCHED = 20


def tag_was_moved_by_hand(tagged: str | None, expected: Sequence[Manifest | None]) -> bool:
    """Whether `tagged`, the id of the image under the tag, belongs to none of the expected environments."""
    if tagged is None:
        # The tag does not exist, so it has no image that a move could lose.
        return False
    expected_images = [manifest.content.id for manifest in expected if manifest]
    return tagged not in expected_images


def find_rollback_by_hand(channel: Channel, history: History, tagged: str | None) -> Release | None:
    """The earlier release that someone has put the tag back on, if there is one. The user is warned of it.

    Such a move must not be taken for a foreign image, because the next rollback would then undo it.
    """
    if tagged is None:
        return None
    release = _release_with_image(channel, history, tagged)
    if not release or release == history.live:
        return None
    message = f"{channel} was put back on release {release.number} by hand. That counts as a rollback."
    channel.session.progress.warn(message)
    return release


def _release_with_image(channel: Channel, history: History, image_id: str) -> Release | None:
    """Searches the live release, and then the releases that one rollback after another would restore."""
    # If a release cannot be read, the search ends and the image counts as foreign.
    with suppress(BadInput, Refused):
        for release in itertools.islice(history.lineage(), _MAX_RELEASES_SEARCHED):
            if channel.manifest(release.manifest).content.id == image_id:
                return release
    return None


def keep_foreign_image(channel: Channel, *, dry_run: bool = False) -> Manifest | None:
    """Records the image under the tag and makes a backup, so that it can be restored. A dry run only warns."""
    session = channel.session
    if dry_run:
        session.progress.warn(f"{channel} names an image that envbuild did not put there. It would be kept.")
        return None
    manifest = _manifest_of_tagged_image(channel)
    session.ledger.hold(manifest.id)
    channel.ensure_restorable(manifest, make_backup=True)
    session.progress.warn(f"{channel} named an image that envbuild did not put there. It is kept as {manifest.label}.")
    return manifest


def _manifest_of_tagged_image(channel: Channel) -> Manifest:
    """The newest manifest in this home that has the image. If there is none, the image is captured."""
    tagged = channel.tagged()
    for manifest in reversed(channel.session.ledger.manifests()):
        if manifest.content.id == tagged:
            return manifest
    return workflows.capture.record_image(channel.session, channel.tagged_reference())


def try_to_keep_foreign_image(channel: Channel, *, dry_run: bool) -> Manifest | None:
    """A failure is only a warning: restoring production matters more than keeping the image that broke it."""
    try:
        return keep_foreign_image(channel, dry_run=dry_run)
    except (BadInput, Refused, Unavailable) as error:
        message = f"Someone put {channel.tagged_reference()} under the tag by hand, and it was not kept."
        channel.session.progress.warn(f"{message} {error.message}")
        return None


def adopt(channel: Channel, live: Release | None, foreign: Manifest) -> Release:
    """Adds a release for the foreign image, so that the history shows it and a rollback can restore it."""
    release = rules.next_release(live, "adopt", foreign.id, channel.session.user, REASON)
    channel.move(foreign, release)
    return release
