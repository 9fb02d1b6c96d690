"""What a channel on an engine and one in a registry share. The tag is the truth: a release counts once it has moved."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from envbuild.errors import EnvbuildError, Interrupted, Refused, Unavailable
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.model.release import Release
from envbuild.session import Session

# In seconds. A change may push or restore an image of many gigabytes.
_LONGEST_CHANGE = 3600


class Channel(ABC):
    def __init__(self, session: Session, name: ImageName) -> None:
        self.session, self.name = session, name
        self._has_begun_to_move = False

    def __str__(self) -> str:
        return str(self.name)

    @abstractmethod
    def history(self) -> History: ...

    def whole_history(self) -> History:
        """For a caller that will read every release."""
        return self.history()

    @abstractmethod
    def manifest(self, manifest_id: str) -> Manifest: ...

    def fetch_evidence(self, manifest: Manifest) -> None:  # noqa: B027
        """Brings what other machines have found into this home."""

    @abstractmethod
    def known_manifests(self, manifest_ids: Collection[str]) -> dict[str, Manifest]:
        """Those that are on record."""

    @abstractmethod
    def tagged(self) -> str | None:
        """The content id of the image that the tag names now."""

    def tagged_since(self, live: Release | None) -> str | None:
        """Like `tagged`, for a writer that has read `live`: another writer's release is not a foreign image."""
        return self.tagged()

    @abstractmethod
    def tagged_reference(self) -> str:
        """A name by which an engine finds that image."""

    @abstractmethod
    def ensure_restorable(self, manifest: Manifest, *, keep: bool) -> None:
        """Makes sure that the tag can be put on the image, and with `keep`, that the image has a backup."""

    @abstractmethod
    def _repair(self, manifest: Manifest) -> None: ...

    def repair(self, manifest: Manifest) -> None:
        """Puts the tag back on the live release's image."""
        with self._moving():
            try:
                self._repair(manifest)
            except Unavailable as error:
                try:
                    tagged = self.tagged()
                except Unavailable:
                    raise self._not_known(error, None) from None
                if tagged != manifest.content.id:
                    raise self._not_moved(error) from None

    def move(self, manifest: Manifest, release: Release) -> None:
        """Returns if the tag moved. An error says whether it did."""
        self.move_through(manifest, [release])

    @abstractmethod
    def move_through(self, manifest: Manifest, releases: Sequence[Release]) -> None:
        """The same for several releases at once. `manifest` is that of the last."""

    @abstractmethod
    def _make_ready(self, *, dry_run: bool) -> None:
        """Deals with what another command has left unfinished."""

    @contextmanager
    def changing(self, *, dry_run: bool = False) -> Iterator[None]:
        with self._locked():
            try:
                self._make_ready(dry_run=dry_run)
                yield
            except (Refused, Unavailable) as error:
                is_mishap = isinstance(error, Unavailable) or error.code in ("missing-image", "conflict")
                if is_mishap and not self._has_begun_to_move:
                    self._not_moved(error)
                raise

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self.session.lock(f"channel {self}", f"another change to {self}", seconds=_LONGEST_CHANGE):
            yield

    @contextmanager
    def _moving(self) -> Iterator[None]:
        self._has_begun_to_move = True
        try:
            yield
        except (KeyboardInterrupt, Interrupted):
            self.session.progress.warn(f"The tag of {self} may have moved. Read `envbuild history {self}` first.")
            raise

    def _not_moved(self, error: EnvbuildError) -> EnvbuildError:
        if error.code == "conflict":
            error.message += " The tag was not moved by this command."
        else:
            error.message += f" The tag was not moved: {self} stays as it was."
        return error

    def _not_known(self, error: EnvbuildError, live: Release | None) -> EnvbuildError:
        error.message += f" The tag of {self} may have moved: the answer was lost, and so was a second look."
        error.hint = f"`envbuild history {self}` will say."
        if live:
            error.hint += f" With --expect {live.manifest[:12]}, repeating the command cannot make the change twice."
        return error
