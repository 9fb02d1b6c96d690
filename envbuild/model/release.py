"""A release is one entry in a channel's history. This module also makes the next entry."""

from collections.abc import Sequence
from typing import Any, Literal

from envbuild.model.document import Document, Sha256, digest_of, now

# `adopt` records an image that someone else put under the channel's tag.
Action = Literal["promote", "rollback", "adopt"]
_NEWER_FIELDS = ("despite", "approver", "drivers")


class Release(Document):
    NEWEST_FORMAT = 2

    # Only a release with one of `_NEWER_FIELDS` is of format 2, so that release 0.1 still reads the others.
    format: Literal[1, 2] = 1
    number: int
    action: Action
    manifest: Sha256
    # The release that a rollback from this one goes to.
    parent: int | None = None
    # The id of the release before this one, which ties each release to one history.
    previous: Sha256 | None = None
    time: str
    user: str
    reason: str = ""
    forced: bool = False
    # The hosts whose failures were waived with --despite.
    despite: list[str] = []
    approver: str = ""
    # The drivers that the environment had passed on when it was released.
    drivers: list[str] = []

    def as_json(self) -> dict[str, Any]:
        unused = {name for name in _NEWER_FIELDS if not getattr(self, name)}
        return self.model_dump(mode="json", exclude=unused)

    def approved(self, approver: str, drivers: Sequence[str]) -> "Release":
        """Return this release with its approver and its drivers recorded."""
        if not approver and not drivers:
            return self
        return self.model_copy(update={"format": 2, "approver": approver, "drivers": list(drivers)})

    @property
    def id(self) -> str:
        return digest_of(self.compact())


def next_release(
    live: Release | None,
    action: Action,
    manifest: str,
    user: str,
    reason: str = "",
    *,
    forced: bool = False,
    despite: Sequence[str] = (),
) -> Release:
    """Make the next release. Its parent is the live release, or None in a new channel."""
    return Release(
        format=2 if despite else 1,
        number=live.number + 1 if live else 1,
        action=action,
        manifest=manifest,
        parent=live.number if live else None,
        previous=live.id if live else None,
        time=now(),
        user=user,
        reason=reason,
        forced=forced,
        despite=list(despite),
    )


def rollback_release(live: Release, target: Release, user: str, reason: str = "") -> Release:
    """Make a rollback. It gets its target's parent, so a second rollback goes further back and does not undo it."""
    rollback = next_release(live, "rollback", target.manifest, user, reason)
    return rollback.model_copy(update={"parent": target.parent})
