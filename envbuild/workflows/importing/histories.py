"""Compares an export's history with a channel's, and adds the releases that the channel lacks.

One of the two histories must continue the other. Both kinds of channel follow these rules.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.releases.channel import Channel


@dataclass(frozen=True)
class HistoryComparison:
    here: History
    # Oldest first.
    exported: Sequence[Release]

    @property
    def shared_count(self) -> int:
        """The length of the shorter history."""
        count_here = self.here.live.number if self.here.live else 0
        return min(count_here, len(self.exported))

    @property
    def shared(self) -> Sequence[Release]:
        """The exported releases whose numbers the channel has too."""
        return self.exported[: self.shared_count]

    @property
    def new(self) -> Sequence[Release]:
        """The exported releases that come after the channel's live release."""
        return self.exported[self.shared_count :]

    def has_diverged(self) -> bool:
        if not self.shared:
            return False
        # Each release has the hash of the one before it, so it is enough to compare the last that both have.
        return self.here.release(self.shared_count) != self.shared[-1]

    def is_identical(self) -> bool:
        return self.here.live == self.exported[-1]


def append_releases(channel: Channel, releases: Sequence[Release], live_manifest: Manifest) -> None:
    """Adds the releases to the channel, and moves its tag once, to the image of the last release."""
    # Without this mark, --sign would take them for releases that a user of this home chose to make.
    channel.session.ledger.note_received(release.id for release in releases)
    channel.ensure_restorable(live_manifest, make_backup=False)
    channel.move_through(live_manifest, releases)
