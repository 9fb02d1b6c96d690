"""The base class of channels on an engine and in a registry.

A channel is a tag with a history of releases. The tag decides: a release counts as soon as the tag has moved.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from envbuild.errors import EnvbuildError, Interrupted, Refused, Unavailable
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.model.release import Release
from envbuild.session import Session

# How long to wait for another command's change, which may push or restore an image of many gigabytes.
_LOCK_SECONDS = 3600


class Channel(ABC):
    def __init__(self, session: Session, name: ImageName) -> None:
        self.session = session
        self.name = name
        self._has_begun_to_move = False

    def __str__(self) -> str:
        return str(self.name)

    @abstractmethod
    def history(self) -> History: ...

    def whole_history(self) -> History:
        """Like `history`, but faster for a caller that will read every release."""
        return self.history()

    @abstractmethod
    def manifest(self, manifest_id: str) -> Manifest: ...

    def fetch_evidence(self, manifest: Manifest) -> None:  # noqa: B027
        """Copies the check results of other machines into this home. A channel on an engine has none."""

    @abstractmethod
    def known_manifests(self, manifest_ids: Collection[str]) -> dict[str, Manifest]:
        """The manifests by id. An id that has no record is left out."""

    @abstractmethod
    def tagged(self) -> str | None:
        """The id of the image that the tag names at this moment, or None if the tag does not exist."""

    def tagged_since(self, live: Release | None) -> str | None:
        """Like `tagged`, but raises a conflict if another writer has changed the channel since `live` was read.

        Without that, the other writer's release would look like a tag that was moved by hand.
        """
        return self.tagged()

    @abstractmethod
    def tagged_reference(self) -> str:
        """A name by which an engine can find the image under the tag."""

    @abstractmethod
    def ensure_restorable(self, manifest: Manifest, *, make_backup: bool) -> None:
        """Makes sure that the tag can be put on the image. `make_backup` also copies the image into the home."""

    @abstractmethod
    def _put_tag_back(self, manifest: Manifest) -> None: ...

    def repair(self, manifest: Manifest) -> None:
        """Puts the tag back on the live release's image."""
        with self._moving():
            try:
                self._put_tag_back(manifest)
            except Unavailable as error:
                # The request may have taken effect although it failed.
                try:
                    tagged = self.tagged()
                except Unavailable:
                    raise self._outcome_unknown(error, live=None) from None
                if tagged != manifest.content.id:
                    raise self._not_moved(error) from None

    def move(self, manifest: Manifest, release: Release) -> None:
        """Moves the tag, and records the release. The message of any error says whether the tag has moved."""
        self.move_through(manifest, [release])

    @abstractmethod
    def move_through(self, manifest: Manifest, releases: Sequence[Release]) -> None:
        """Like `move`, but adds several releases at once. `manifest` belongs to the last release."""

    @abstractmethod
    def _prepare_change(self, *, dry_run: bool) -> None:
        """Finishes, drops or waits for a change that another command has begun."""

    @contextmanager
    def changing(self, *, dry_run: bool = False) -> Iterator[None]:
        """Holds the channel's lock. Every change to the channel happens inside this block."""
        with self._locked():
            try:
                self._prepare_change(dry_run=dry_run)
                yield
            except (Refused, Unavailable) as error:
                if _leaves_user_in_doubt(error) and not self._has_begun_to_move:
                    self._not_moved(error)
                raise

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self.session.lock(f"channel {self}", f"another change to {self}", seconds=_LOCK_SECONDS):
            yield

    @contextmanager
    def _moving(self) -> Iterator[None]:
        """Surrounds the steps that may move the tag."""
        self._has_begun_to_move = True
        try:
            yield
        except (KeyboardInterrupt, Interrupted):
            self.session.progress.warn(f"The tag of {self} may have moved. Read `envbuild history {self}` first.")
            raise

    def _not_moved(self, error: EnvbuildError) -> EnvbuildError:
        """Adds to the error's message that the tag has not moved."""
        if error.code == "conflict":
            error.message += " The tag was not moved by this command."
        else:
            error.message += f" The tag was not moved: {self} stays as it was."
        return error

    def _outcome_unknown(self, error: EnvbuildError, live: Release | None) -> EnvbuildError:
        """Adds to the error's message that the tag may have moved. `live` is the release before the change."""
        error.message += f" The tag of {self} may have moved: the answer was lost, and the tag could not be read again."
        error.hint = f"Run `envbuild history {self}` to find out."
        if live:
            error.hint += f" With --expect {live.manifest[:12]}, repeating the command cannot make the change twice."
        return error


def _leaves_user_in_doubt(error: EnvbuildError) -> bool:
    """After a gate's refusal it is clear that nothing has changed. After these errors it is not."""
    return isinstance(error, Unavailable) or error.code in ("missing-image", "conflict")
