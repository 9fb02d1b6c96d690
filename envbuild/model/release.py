"""A channel's history and its rules."""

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
    # The id of the release before this one, so that two histories cannot be taken for one.
    previous: Sha256 | None = None
    time: str
    user: str
    reason: str = ""
    forced: bool = False
    # The hosts whose failures did not stop it.
    despite: list[str] = []
    approver: str = ""
    # Those that the environment had passed on by then.
    drivers: list[str] = []

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={name for name in _NEWER_FIELDS if not getattr(self, name)})

    def approved(self, approver: str, drivers: Sequence[str]) -> "Release":
        if not (approver or drivers):
            return self
        return self.model_copy(update={"format": 2, "approver": approver, "drivers": list(drivers)})

    @property
    def id(self) -> str:
        return digest_of(self.compact())


def after(
    live: Release | None,
    action: Action,
    manifest: str,
    user: str,
    reason: str = "",
    *,
    forced: bool = False,
    despite: Sequence[str] = (),
) -> Release:
    """The next release, whose parent is the live one."""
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


def back_to(live: Release, target: Release, user: str, reason: str = "") -> Release:
    """A rollback takes over its target's parent, so that another goes further back instead of undoing it."""
    return after(live, "rollback", target.manifest, user, reason).model_copy(update={"parent": target.parent})
