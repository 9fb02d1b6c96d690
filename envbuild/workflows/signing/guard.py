"""The points at which signatures bear on promote and rollback."""

from collections.abc import Iterator
from contextlib import contextmanager

from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.model.trust import Keys
from envbuild.releases.channel import Channel
from envbuild.workflows import signing


class Guard:
    """With no key: everything counts, and nothing is signed."""

    def may_adopt(self) -> bool:
        """Whether someone's own image under the tag may be run, to record it, and become a release."""
        return True

    def admit(self, ref: str, manifest: Manifest) -> None:
        """Raises unless it may be promoted, as far as signatures go."""

    def admit_target(self, target: Release) -> None:
        """Raises unless a rollback may go there."""

    def admit_again(self, live: Release) -> None:
        """Raises unless the live release may be promoted again."""

    def signed_evidence(self, manifest: Manifest) -> set[str] | None:
        """The ids of the records that count in full. None: all do."""
        return None

    def is_to_be_signed(self, release: Release) -> bool:
        return False

    def publish(self, manifest: Manifest) -> None:
        """Signs the environment, and puts its signatures beside the channel."""

    def publish_target(self, manifest: Manifest) -> None:
        """The same for a rollback, which does no more than it must."""

    def sign_again(self, live: Release) -> None:
        """After the live release was promoted again."""

    @contextmanager
    def releasing(self, release: Release) -> Iterator[None]:
        """Around the move of the tag."""
        yield


def guard_for(channel: Channel, keys: Keys, *, dry_run: bool) -> Guard:
    if not keys:
        return Guard()
    return signing.keyed_guard.KeyedGuard(channel, keys, dry_run=dry_run)
