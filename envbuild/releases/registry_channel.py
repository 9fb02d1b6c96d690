"""A channel that is a tag in a registry, with its images and history beside it."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from envbuild import tasks
from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.model.release import Release
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import RemoteImage
from envbuild.releases import copies
from envbuild.releases.channel import Channel
from envbuild.releases.registry_history import BLOCKED, ChannelState, RemoteHistory
from envbuild.releases.registry_records import RemoteRecords, record_tags
from envbuild.releases.signing.registry_signatures import at_named_origin, signatures_in
from envbuild.session import Session

# A writer that has claimed a release moves the tag within this many seconds, or is taken for dead.
WRITER_PATIENCE = 6.0
_POLL_SECONDS = 0.25
_READS_AT_ONCE = 8


class RegistryChannel(Channel):
    def __init__(self, session: Session, name: ImageName) -> None:
        super().__init__(session, name)
        self.repository = session.repository(name)
        self._tag = name.tag or ""
        self._remote = RemoteHistory(record_tags(session, self.repository), self._tag, session.store)
        self._state: ChannelState | None = None
        self._pushed: dict[str, RemoteImage] = {}

    @property
    def state(self) -> ChannelState:
        return self._state or self._look()

    def _look(self) -> ChannelState:
        self._state = self._remote.look(self._tagged_or_blocked, self._names)
        if self._state.is_guessed and self._state.live:
            self.session.progress.warn(
                f"{self} does not name release {self._state.live.number}, and envbuild 0.1, which wrote that release, "
                "left no sign of whether it ever did. It is taken to have been live."
            )
        return self._state

    def _names(self, tagged: str, release: Release) -> bool:
        manifest = self.manifest(release.manifest)
        if tagged != BLOCKED:
            return tagged == manifest.content.id
        # An image is blocked under all of its tags.
        try:
            self.repository.get(manifest.tag)
        except Blocked:
            return True
        return False

    def _wait_for_other_writers(self) -> None:
        deadline = time.monotonic() + WRITER_PATIENCE
        if claims := self.state.claims_under_way:
            writer = claims[0].release.user
            self.session.progress.say(f"waiting up to {WRITER_PATIENCE:g} s for a change to {self} by {writer}")
        while self.state.claims_under_way and time.monotonic() < deadline:
            tasks.pause(_POLL_SECONDS)
            self._look()

    def history(self) -> History:
        return self._remote.history(self.state.live)

    def whole_history(self) -> History:
        history = self.history()
        self._remote.read_ahead()
        return history

    def manifest(self, manifest_id: str) -> Manifest:
        return copies.fetch_manifest(self.session, self.repository, manifest_id)

    def fetch_evidence(self, manifest: Manifest) -> None:
        copies.fetch_evidence(self.session, self.repository, manifest)

    def known_manifests(self, manifest_ids: Collection[str]) -> dict[str, Manifest]:
        ledger, records = self.session.ledger, RemoteRecords(self.session, self.repository)
        known = {one.id: one for one in map(ledger.manifest, manifest_ids) if one}

        def fetch(manifest_id: str) -> Manifest | None:
            with suppress(Refused):
                return records.manifest(manifest_id)
            return None

        fetched = list(filter(None, tasks.in_parallel(fetch, set(manifest_ids) - known.keys(), _READS_AT_ONCE)))
        with ledger.db.transaction():
            for manifest in fetched:
                ledger.add_remote_manifest(manifest, str(self.repository.name))
        return known | {manifest.id: manifest for manifest in fetched}

    def tagged(self) -> str | None:
        image = self.repository.image_at(self._tag)
        return image.id if image else None

    def _tagged_or_blocked(self) -> str | None:
        try:
            return self.tagged()
        except Blocked as error:
            # A new CVE in the live image is a reason to roll back, and must not prevent it.
            self.session.progress.warn(f"{self} cannot be pulled. {error.message}")
            return BLOCKED

    def tagged_since(self, live: Release | None) -> str | None:
        before = self.state
        if self._remote.turns.has_begun(before.turn + 1) or self._tagged_or_blocked() != before.tagged:
            self.repository.tags(again=True)
            if self._look().live != live or self.state.claims_under_way:
                raise self._conflict()
        return self.manifest(live.manifest).content.id if live and self.state.is_tagged else self.state.tagged

    def tagged_reference(self) -> str:
        image = None if self.state.tagged == BLOCKED else self.repository.for_platform(self._tag, None)
        return str(copies.pinned_name(self.repository, image) if image else self.name)

    def ensure_restorable(self, manifest: Manifest, *, keep: bool) -> None:
        brought = at_named_origin(self.session, manifest.id, self.name) if keep else []
        image = self._pushed[manifest.id] = copies.push_image(self.session, manifest, self.repository)
        # Evidence belongs with a promotion. Nothing about it may stop a rollback.
        evidence = self.session.ledger.evidence(manifest.id) if keep else []
        copies.push_records(self.session, manifest, self.repository, evidence)
        signatures_in(self.session, self.repository).publish(image.digest, brought)
        if keep and self._is_on_this_engine(manifest):
            copies.keep_copy(self.session, manifest)

    def _is_on_this_engine(self, manifest: Manifest) -> bool:
        with suppress(Unavailable):
            return copies.is_on_engine(self.session, manifest)
        return False

    def _make_ready(self, *, dry_run: bool) -> None:
        if dry_run:
            return
        # Release 0.1 noted its unfinished changes in the home. The registry alone tells what became of them.
        if self.session.ledger.intent(str(self)):
            self.session.ledger.add_releases(str(self), [])
        self.repository.for_writing()
        self._look()
        self._wait_for_other_writers()

    def _repair(self, manifest: Manifest) -> None:
        before = self.state
        self._remote.settle(before)
        # The same content in other bytes is not what was signed and pinned.
        if before.is_tagged and self.repository.get(self._tag) == self._pushed[manifest.id]:
            return
        self._point(manifest, before.turn)
        if self._was_overtaken(before.turn) and self._make_way(manifest, before, before.turn).live != before.live:
            raise self._conflict()

    def _point(self, manifest: Manifest, turn: int) -> None:
        def require_no_later_turn() -> None:
            if self._remote.turns.has_begun(turn + 1):
                raise self._conflict()

        self.repository.put(self._tag, self._pushed[manifest.id], require_no_later_turn)

    def mend(self, releases: Sequence[Release]) -> None:
        for release in releases:
            self._remote.record(release)

    def move_through(self, manifest: Manifest, releases: Sequence[Release]) -> None:
        """The tag moves once, and never names the images between."""
        before, (*between, release) = self.state, releases
        tasks.in_parallel(self._remote.stage, between, _READS_AT_ONCE)
        with self._moving():
            try:
                self._take_turn(before.turn + 1, release, before)
            except (Refused, Unavailable) as error:
                self._withdraw(release)
                if manifest.content.id != before.tagged:
                    raise self._not_moved(error) from None
                # The tag names this image already, so the claim alone may have made the release count.
                self._look_again(manifest, release, before, error)
            else:
                self._move_tag(manifest, release, before)
            self._record(release, between)

    def _move_tag(self, manifest: Manifest, release: Release, before: ChannelState) -> None:
        turn = before.turn + 1
        try:
            self._point(manifest, turn)
        except (Refused, Unavailable) as error:
            self._look_again(manifest, release, before, error)
            return
        self._state = ChannelState(release, manifest.content.id, True, turn, ())
        if self._was_overtaken(turn):
            self._look_again(manifest, release, before, self._conflict())

    def _take_turn(self, turn: int, release: Release, before: ChannelState) -> None:
        self._remote.settle(before)
        if self._remote.turns.has_begun(turn) or not self._remote.claim(turn, release):
            raise self._conflict()
        # A writer that was taken for dead may have moved the tag after all.
        if self._tagged_or_blocked() != before.tagged:
            raise self._conflict()

    def _was_overtaken(self, turn: int) -> bool:
        """The tag has moved, so a registry that does not answer now is no reason to say otherwise."""
        with suppress(Unavailable):
            return self._remote.turns.has_begun(turn + 1)
        return False

    def _make_way(self, manifest: Manifest, before: ChannelState, turn: int) -> ChannelState:
        """This command may have been so slow that its tag has landed on top of another writer's release."""
        if self._look().turn > turn:
            self._wait_for_other_writers()
        now = self.state
        has_landed = now.tagged == manifest.content.id != before.tagged
        if has_landed and now.live and not now.is_tagged:
            live = self.manifest(now.live.manifest)
            self.ensure_restorable(live, keep=False)
            self._point(live, now.turn)
        return now

    def _look_again(self, manifest: Manifest, release: Release, before: ChannelState, error: EnvbuildError) -> None:
        """Returns if the release counts, in spite of the error."""
        try:
            now = self._make_way(manifest, before, before.turn + 1)
            counts = self.history().release(release.number) == release
        except (Refused, Unavailable):
            raise self._not_known(error, before.live) from None
        if not counts:
            self._withdraw(release)
            raise self._not_moved(error) from None
        if now.live != release:
            self.session.progress.warn(f"Another writer has changed {self} since. Read `envbuild history {self}`.")

    def _withdraw(self, release: Release) -> None:
        """Only so that the next writer need not wait for this one."""
        # An import that is repeated claims the very same release, which must then still be able to count.
        if self.session.ledger.is_received(release):
            return
        self.repository.be_brief()
        with suppress(Refused, Unavailable):
            self._remote.withdraw(release)

    def _record(self, release: Release, between: Sequence[Release]) -> None:
        # This is for `gc`, which keeps the backups of what this home has released.
        note_in_home = partial(self.session.ledger.add_releases, str(self), [release])
        for write in (partial(self._remote.record, release), partial(self.mend, between), note_in_home):
            try:
                write()
            except (Refused, Unavailable) as error:
                message = f"The tag has moved, and the release counts. Its record is not complete yet: {error.message}"
                self.session.progress.warn(message)

    def _conflict(self) -> Refused:
        message = f"Another writer changed {self} at the same moment."
        return Refused("conflict", message, f"Read `envbuild history {self}`, then try again.")
