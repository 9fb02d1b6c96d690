"""Channels on an engine and in a registry, and the one crash-safe way in which either moves."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime

from envbuild.engine.client import Engine
from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.home.ledger import Intent
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName, channel_name
from envbuild.model.release import Release
from envbuild.places.repository import RemoteImage
from envbuild.releases import copies
from envbuild.releases.registry_records import RemoteHistory
from envbuild.session import Session

# A writer that has claimed a release moves the tag within this many seconds, or has died.
_WRITER_PATIENCE = 10


class Channel(ABC):
    def __init__(self, session: Session, name: ImageName) -> None:
        self.session, self.name = session, name

    def __str__(self) -> str:
        return str(self.name)

    @abstractmethod
    def head(self) -> Release | None: ...

    @abstractmethod
    def release(self, number: int) -> Release | None: ...

    @abstractmethod
    def releases(self) -> list[Release]: ...

    @abstractmethod
    def manifest(self, manifest_id: str) -> Manifest: ...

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
    def secure(self, manifest: Manifest, *, keep: bool) -> None:
        """Make sure that the tag can be put on the image, and with `keep`, that it has a second copy."""

    @abstractmethod
    def point(self, manifest: Manifest) -> None: ...

    def _intent(self, manifest: Manifest, releases: Sequence[Release]) -> Intent:
        return Intent(channel=str(self), content=manifest.content.id, releases=list(releases))

    def _claim(self, releases: Sequence[Release]) -> None:  # noqa: B027
        """Make the releases known to other machines."""

    def _withdraw(self, releases: Sequence[Release]) -> None:  # noqa: B027
        """Undo `_claim`."""

    @contextmanager
    def locked(self, *, changing: bool = False) -> Iterator[None]:
        with self.session.lock(f"channel {self}", f"another change to {self}"):
            for intent in self.session.ledger.intents():
                if intent.channel != str(self):
                    continue
                try:
                    self._settle(intent)
                except Unavailable:
                    # An engine that has been replaced must not block the channel for good.
                    if not (changing and intent.engine and intent.engine != self.session.engine.endpoint):
                        raise
                    self.session.progress.warn(f"Dropping an unfinished change to {self} on {intent.engine}.")
                    self._forget(intent)
            yield

    def move(self, manifest: Manifest, releases: Sequence[Release]) -> None:
        """The tag is the truth: the releases count if, and only if, it moved."""
        intent = self._intent(manifest, releases)
        self.session.ledger.intend(intent)
        try:
            self._claim(releases)
        except Refused:
            self._forget(intent)
            raise
        try:
            self.point(manifest)
        except EnvbuildError:
            with suppress(EnvbuildError):
                self._settle(intent)
            raise
        self.session.ledger.add_releases(str(self), releases)

    def _settle(self, intent: Intent) -> None:
        if self._reached(intent):
            self.session.ledger.add_releases(str(self), intent.releases)
        else:
            self._forget(intent)

    def _reached(self, intent: Intent) -> bool:
        return self.tagged() == intent.content

    def _forget(self, intent: Intent) -> None:
        self._withdraw(intent.releases)
        self.session.ledger.add_releases(str(self), [])


class EngineChannel(Channel):
    """A tag on the engine, with its history in this home."""

    def head(self) -> Release | None:
        return self.session.ledger.head(str(self))

    def release(self, number: int) -> Release | None:
        return self.session.ledger.release(str(self), number)

    def releases(self) -> list[Release]:
        return self.session.ledger.releases(str(self))

    def manifest(self, manifest_id: str) -> Manifest:
        manifest = self.session.ledger.manifest(manifest_id)
        if not manifest:
            raise Refused("missing-record", f"The manifest {manifest_id[:12]} is not here.", "Import an export of it.")
        return manifest

    def tagged(self, engine: Engine | None = None) -> str | None:
        image = (engine or self.session.engine).inspect(str(self))
        return image.content.id if image else None

    def tagged_reference(self) -> str:
        return str(self)

    def secure(self, manifest: Manifest, *, keep: bool) -> None:
        if self.tagged() == manifest.content.id:
            self.session.engine.tag(str(self), manifest.image)
        copies.ensure_image(self.session, manifest)
        if keep:
            copies.keep_copy(self.session, manifest)

    def point(self, manifest: Manifest) -> None:
        self.session.engine.tag(manifest.image, str(self))

    def _intent(self, manifest: Manifest, releases: Sequence[Release]) -> Intent:
        return super()._intent(manifest, releases).model_copy(update={"engine": self.session.engine.endpoint})

    def _reached(self, intent: Intent) -> bool:
        """Asks the engine that the cut-short command used."""
        with suppress(Unavailable):
            if self.session.engine.endpoint == intent.engine:
                return self.tagged() == intent.content
        return self.tagged(self.session.engine_named(intent.engine)) == intent.content


class RegistryChannel(Channel):
    """A tag in a registry, with its images and history beside it."""

    def __init__(self, session: Session, name: ImageName) -> None:
        super().__init__(session, name)
        self.repository = session.repository(name)
        self._tag = name.tag or ""
        self.history = RemoteHistory(self.repository, self._tag)
        self._secured: dict[str, RemoteImage] = {}

    @contextmanager
    def locked(self, *, changing: bool = False) -> Iterator[None]:
        with super().locked(changing=changing):
            self.history.refresh()
            while changing and self._is_under_way():
                time.sleep(0.2)
                self.history.refresh()
            yield

    def _is_under_way(self) -> bool:
        """Has another writer just claimed a release, and not yet moved the tag or withdrawn?"""
        claims = self.history.claims(self.history.numbers[-1]) if self.history.numbers else []
        times = (datetime.fromisoformat(claim.time.replace("Z", "+00:00")).timestamp() for claim in claims)
        if not any(abs(time.time() - then) < _WRITER_PATIENCE for then in times):
            return False
        return len(claims) > 1 or self.tagged() != self.manifest(claims[0].manifest).content.id

    def move(self, manifest: Manifest, releases: Sequence[Release]) -> None:
        super().move(manifest, releases)
        # A writer that was slower than the others' patience must not leave its tag on top of their history.
        self.history.refresh()
        newer = self.history.claims(self.history.numbers[-1])
        if len(newer) == 1 and newer[0].number > releases[-1].number:
            latest = self.manifest(newer[0].manifest)
            self.secure(latest, keep=False)
            self.point(latest)
            message = f"Another writer changed {self} right after this change. It is now {latest.label}."
            raise Refused("conflict", message, f"Read `envbuild history {self}`.")

    def head(self) -> Release | None:
        return self.release(self.history.numbers[-1]) if self.history.numbers else None

    def release(self, number: int) -> Release | None:
        claims = self.history.claims(number)
        if len(claims) > 1:
            raise self.fork_error(claims)
        return claims[0] if claims else None

    def fork_error(self, rivals: Sequence[Release]) -> Refused:
        sides = "; ".join(f"{one.user} wrote {one.action} {one.manifest[:12]} at {one.time}" for one in rivals)
        hint = "If neither is still at work, run promote or rollback with --expect ID, naming the one that counts."
        return Refused("fork", f"Two writers changed {self} at once, as release {rivals[0].number}: {sides}.", hint)

    def releases(self) -> list[Release]:
        return [release for number in self.history.numbers for release in self.history.claims(number)]

    def manifest(self, manifest_id: str) -> Manifest:
        return copies.fetch_records(self.session, self.repository, manifest_id)

    def tagged(self) -> str | None:
        image = self.repository.for_platform(self._tag, None)
        content = image and self.repository.content(image)
        return content.id if content else None

    def tagged_since(self, live: Release | None) -> str | None:
        tagged = self.tagged()
        self.history.refresh()
        if self.history.numbers[-1:] != ([live.number] if live else []):
            raise self._conflict()
        return tagged

    def _conflict(self) -> Refused:
        message = f"Another writer changed {self} at the same moment. This change was withdrawn; the tag was not moved."
        return Refused("conflict", message, f"Read `envbuild history {self}`, then try again.")

    def tagged_reference(self) -> str:
        image = self.repository.for_platform(self._tag, None)
        return str(copies.pinned_name(self.repository, image) if image else self.name)

    def secure(self, manifest: Manifest, *, keep: bool) -> None:
        self._secured[manifest.id] = copies.publish(self.session, manifest, self.repository)
        if keep and self._is_on_this_engine(manifest):
            copies.keep_copy(self.session, manifest)

    def _is_on_this_engine(self, manifest: Manifest) -> bool:
        with suppress(Unavailable):
            return copies.is_on_engine(self.session, manifest)
        return False

    def point(self, manifest: Manifest) -> None:
        self.repository.put(self._tag, self._secured[manifest.id])

    def _claim(self, releases: Sequence[Release]) -> None:
        if not all(map(self.history.claim, releases)):
            raise self._conflict()

    def _withdraw(self, releases: Sequence[Release]) -> None:
        for release in releases:
            self.history.withdraw(release)

    def _reached(self, intent: Intent) -> bool:
        """A claim that others have built on stands, wherever the tag is now."""
        self.history.refresh()
        last = intent.releases[-1]
        built_on = any(later.previous == last.id for later in self.history.claims(last.number + 1))
        return built_on or (last in self.history.claims(last.number) and super()._reached(intent))


def open_channel(session: Session, text: str) -> Channel:
    name = channel_name(text)
    return RegistryChannel(session, name) if name.registry else EngineChannel(session, name)


def settle_interrupted(session: Session) -> None:
    """After a crash, bring each channel's history into agreement with its tag."""
    for intent in session.ledger.intents() if (session.home / "state.db").exists() else ():
        try:
            with open_channel(session, intent.channel).locked():
                pass
        except (Refused, Unavailable) as error:
            session.progress.warn(
                f"A change to {intent.channel} was cut short, and cannot be settled yet. {error.message}"
            )
