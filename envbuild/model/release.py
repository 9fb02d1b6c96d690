"""A channel's history and its rules."""

from collections.abc import Callable, Iterator
from typing import Literal

from envbuild.model.document import Document, Format, Sha256, digest_of, now

# `adopt` records an image that someone else put under the channel's tag.
Action = Literal["promote", "rollback", "adopt"]


class Release(Document):
    format: Format = 1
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

    @property
    def id(self) -> str:
        return digest_of(self.compact())


def after(
    live: Release | None, action: Action, manifest: str, user: str, reason: str = "", *, forced: bool = False
) -> Release:
    """The next release, whose parent is the live one."""
    return Release(
        number=live.number + 1 if live else 1,
        action=action,
        manifest=manifest,
        parent=live.number if live else None,
        previous=live.id if live else None,
        time=now(),
        user=user,
        reason=reason,
        forced=forced,
    )


def back_to(live: Release, target: Release, user: str, reason: str = "") -> Release:
    """A rollback takes over its target's parent, so that another goes further back instead of undoing it."""
    return after(live, "rollback", target.manifest, user, reason).model_copy(update={"parent": target.parent})


def lineage(live: Release | None, find: Callable[[int], Release | None]) -> Iterator[Release]:
    """The live release, then each that repeated rollbacks would reach."""
    while live:
        yield live
        live = find(live.parent) if live.parent and live.parent < live.number else None
