"""A channel's history, read backwards from the live release.

Each release names the release before it by hash. An older release is loaded only when it is needed, and is trusted only
if it has that hash.
"""

from collections.abc import Callable, Iterator

from envbuild.errors import Refused
from envbuild.model.release import Release

# A function that fetches a stored release, given its number and its id.
Load = Callable[[int, str], Release | None]


def damaged_history(channel: str, problem: str) -> Refused:
    hint = (
        "Import an export of the channel, or put back a saved copy of its records. "
        "Until then, promote to a new channel."
    )
    return Refused("damaged-history", f"The history of {channel} is damaged: {problem}.", hint)


class History:
    def __init__(self, channel: str, live: Release | None, load: Load) -> None:
        self.live = live
        self._channel = channel
        self._load = load
        # By number. It always holds an unbroken run of releases that ends at the live release.
        self._verified = {live.number: live} if live else {}

    def release(self, number: int) -> Release | None:
        """Return the release with this number, after verifying every release between it and the live one."""
        if not self.live or not 1 <= number <= self.live.number:
            return None
        while number not in self._verified:
            oldest_number = self.live.number - len(self._verified) + 1
            self._verified[oldest_number - 1] = self._load_previous(self._verified[oldest_number])
        return self._verified[number]

    def _load_previous(self, release: Release) -> Release:
        number = release.number - 1
        previous = self._load(number, release.previous or "")
        if not previous:
            raise damaged_history(self._channel, f"release {number} is missing")
        if previous.number != number or previous.id != release.previous:
            raise damaged_history(self._channel, f"release {number} is not the one that {release.number} followed")
        return previous

    def newest_first(self) -> Iterator[Release]:
        release = self.live
        while release:
            yield release
            self._check_parent(release)
            release = self.release(release.number - 1)

    def parent_of(self, release: Release) -> Release | None:
        """Return the release that a rollback from `release` restores. None if there is nothing to go back to."""
        self._check_parent(release)
        if not release.parent:
            return None
        parent = self.release(release.parent)
        if not parent:
            return None
        still_live = self._live_instead_of(parent)
        if still_live:
            return self.parent_of(still_live)
        return parent

    def _live_instead_of(self, release: Release) -> Release | None:
        """If `release` was recorded but its tag never moved, return the release before it, which stayed live.

        envbuild 0.1 left such histories. Its next command found the older image under the tag and adopted it, with
        `release` as the parent. A rollback must not restore a release that was never live.
        """
        following = self.release(release.number + 1)
        if not following or following.action != "adopt":
            return None
        previous = self.release(release.number - 1)
        if previous and previous.manifest == following.manifest:
            return previous
        return None

    def _check_parent(self, release: Release) -> None:
        """A promotion directly follows its parent. A rollback has the parent of the promotion that it restores."""
        after_parent = self.release((release.parent or 0) + 1)
        if not after_parent:
            is_valid = False
        elif release.action == "rollback":
            is_valid = after_parent.action != "rollback" and after_parent.manifest == release.manifest
        else:
            is_valid = after_parent == release
        if not is_valid:
            raise damaged_history(self._channel, f"release {release.number} names a parent that it cannot have")

    def lineage(self) -> Iterator[Release]:
        """Yield the live release, and then each release that one rollback after another would restore."""
        release = self.live
        while release:
            yield release
            release = self.parent_of(release)
