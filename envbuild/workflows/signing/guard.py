"""The points in `promote` and `rollback` at which signatures are checked or made."""

from collections.abc import Iterator
from contextlib import contextmanager

from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.model.trust import Keys
from envbuild.releases.channel import Channel
from envbuild.workflows import signing


class Guard:
    """The guard of a command with no key: it allows everything and signs nothing. `KeyedGuard` is the one with keys."""

    def may_adopt(self) -> bool:
        """Whether an image that someone put under the tag may become a release. Recording that image runs it."""
        return True

    def check_promotion(self, ref: str, manifest: Manifest) -> None:
        """Raises if the signatures do not allow this environment to be promoted."""

    def check_rollback(self, target: Release) -> None:
        """Raises if the signatures do not allow a rollback to this release."""

    def check_repeated_promotion(self, live: Release) -> None:
        """Raises if the signatures do not allow the live release to be promoted again."""

    def signed_evidence(self, manifest: Manifest) -> set[str] | None:
        """The ids of the evidence records whose passes count. None means all of them."""
        return None

    def will_sign(self, release: Release) -> bool:
        """Whether the release is unsigned and this command has a signing key."""
        return False

    def publish(self, manifest: Manifest) -> None:
        """Signs the environment, and stores its signatures where the channel is."""

    def publish_for_rollback(self, manifest: Manifest) -> None:
        """Like `publish`, but does nothing if the registry already has the image with a valid signature."""

    def sign_live_release(self, live: Release) -> None:
        """Signs the live release if it is unsigned. This is the last step of promoting it again."""

    @contextmanager
    def signing(self, release: Release) -> Iterator[None]:
        """Signs a new release. The caller moves the tag inside this block."""
        yield


def guard_for(channel: Channel, keys: Keys, *, dry_run: bool) -> Guard:
    if not keys:
        return Guard()
    return signing.keyed_guard.KeyedGuard(channel, keys, dry_run=dry_run)
