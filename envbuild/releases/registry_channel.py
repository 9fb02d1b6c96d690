"""A channel that is a tag in a registry. Its images and its history are in the same repository.

This module is the writer's side of the protocol that registry_history.py describes. Which requests are sent, and in
which order, is part of that protocol.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from envbuild import tasks
from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.model.release import Release
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import READS_AT_ONCE, RemoteImage
from envbuild.releases import copies
from envbuild.releases.channel import Channel
from envbuild.releases.registry_history import BLOCKED, ChannelState, RemoteHistory
from envbuild.releases.registry_records import RemoteRecords, record_tags
from envbuild.releases.signing.registry_signatures import at_named_origin, signatures_in
from envbuild.session import Session

# A writer that has claimed a release moves the tag within this many seconds, or other writers assume it has died.
WRITER_PATIENCE = 6.0
_POLL_SECONDS = 0.25


class RegistryChannel(Channel):
    def __init__(self, session: Session, name: ImageName) -> None:
        super().__init__(session, name)
        self.repository = session.repository(name)
        self._tag = name.tag or ""
        self._remote = RemoteHistory(record_tags(session, self.repository), self._tag, session.store)
        self._state: ChannelState | None = None
        # By manifest id: the image as `ensure_restorable` has found it in the repository. The tag is put on that.
        self._pushed: dict[str, RemoteImage] = {}

    # Reading

    @property
    def state(self) -> ChannelState:
        """The state as it was last read."""
        return self._state or self._refresh()

    def _refresh(self) -> ChannelState:
        state = self._remote.read_state(self._tagged_or_blocked, self._is_image_of)
        self._state = state
        if state.is_guessed and state.live:
            self.session.progress.warn(
                f"{self} does not name release {state.live.number}. envbuild 0.1 wrote that release, and did not "
                "record whether the tag moved to it. envbuild assumes that the release was live."
            )
        return state

    def _is_image_of(self, tagged: str, release: Release) -> bool:
        manifest = self.manifest(release.manifest)
        if tagged != BLOCKED:
            return tagged == manifest.content.id
        # A policy blocks an image under all of its tags. So if the release's image is blocked too, it may be this one.
        try:
            self.repository.get(manifest.tag)
        except Blocked:
            return True
        return False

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
        ledger = self.session.ledger
        records = RemoteRecords(self.session, self.repository)
        manifests = ledger.manifests_by_id(manifest_ids)

        def fetch(manifest_id: str) -> Manifest | None:
            try:
                return records.manifest(manifest_id)
            except Refused:
                return None

        fetched = tasks.in_parallel(fetch, set(manifest_ids) - manifests.keys(), READS_AT_ONCE)
        with ledger.db.transaction():
            for manifest in fetched:
                if manifest:
                    ledger.add_remote_manifest(manifest, str(self.repository.name))
                    manifests[manifest.id] = manifest
        return manifests

    def tagged(self) -> str | None:
        image = self.repository.image_at(self._tag)
        return image.id if image else None

    def _tagged_or_blocked(self) -> str | None:
        try:
            return self.tagged()
        except Blocked as error:
            # A new CVE in the live image is a reason to roll back, and must not prevent the rollback.
            self.session.progress.warn(f"{self} cannot be pulled. {error.message}")
            return BLOCKED

    def tagged_since(self, live: Release | None) -> str | None:
        if self._has_changed_since(self.state):
            self.repository.tags(again=True)
            state = self._refresh()
            if state.live != live or state.claims_under_way:
                raise self._conflict()
        if live and self.state.is_tagged:
            # `state.tagged` may be BLOCKED, and the manifest knows the real id.
            return self.manifest(live.manifest).content.id
        return self.state.tagged

    def _has_changed_since(self, state: ChannelState) -> bool:
        if self._remote.turns.has_begun(state.turn + 1):
            return True
        return self._tagged_or_blocked() != state.tagged

    def tagged_reference(self) -> str:
        """The image's name by digest if it can be read, and else the channel's own name."""
        if self.state.tagged == BLOCKED:
            return str(self.name)
        image = self.repository.for_platform(self._tag, None)
        if not image:
            return str(self.name)
        return str(copies.pinned_name(self.repository, image))

    # Preparing a change

    def ensure_restorable(self, manifest: Manifest, *, make_backup: bool) -> None:
        # Signatures and evidence travel with a promotion. No trouble with them may stop a rollback.
        signatures = at_named_origin(self.session, manifest.id, other_than=self.name) if make_backup else []
        image = copies.push_image(self.session, manifest, self.repository)
        self._pushed[manifest.id] = image
        evidence = self.session.ledger.evidence(manifest.id) if make_backup else []
        copies.push_records(self.session, manifest, self.repository, evidence)
        signatures_in(self.session, self.repository).publish(image.digest, signatures)
        # An image that is only in the registry is not pulled just to make a backup.
        if make_backup and self._is_on_this_engine(manifest):
            copies.make_backup(self.session, manifest)

    def _is_on_this_engine(self, manifest: Manifest) -> bool:
        try:
            return copies.is_on_engine(self.session, manifest)
        except Unavailable:
            return False

    def _prepare_change(self, *, dry_run: bool) -> None:
        if dry_run:
            return
        # envbuild 0.1 kept intents for registry channels too. The registry alone tells what became of them.
        if self.session.ledger.intent(str(self)):
            self.session.ledger.drop_intent(str(self))
        self.repository.for_writing()
        self._refresh()
        self._wait_for_other_writers()

    def _wait_for_other_writers(self) -> None:
        deadline = time.monotonic() + WRITER_PATIENCE
        if claims := self.state.claims_under_way:
            writer = claims[0].release.user
            self.session.progress.say(f"waiting up to {WRITER_PATIENCE:g} s for a change to {self} by {writer}")
        while self.state.claims_under_way and time.monotonic() < deadline:
            tasks.pause(_POLL_SECONDS)
            self._refresh()

    # Moving the tag. In these methods, `before` is the state that this command read before it began to write.

    def move_through(self, manifest: Manifest, releases: Sequence[Release]) -> None:
        """Claims the last release, moves the tag, and records the releases. The tag never names an earlier one."""
        before = self.state
        *earlier, release = releases
        tasks.in_parallel(self._remote.stage, earlier, READS_AT_ONCE)
        with self._moving():
            try:
                self._take_turn(release, before)
            except (Refused, Unavailable) as error:
                self._withdraw(release)
                if manifest.content.id != before.tagged:
                    raise self._not_moved(error) from None
                # The tag names this image already, so the claim alone may have made the release count.
                self._raise_unless_released(manifest, release, before, error)
            else:
                self._move_tag(manifest, release, before)
            self._record(release, earlier)

    def _take_turn(self, release: Release, before: ChannelState) -> None:
        turn = before.turn + 1
        self._remote.record_outcome(before)
        if self._remote.turns.has_begun(turn):
            raise self._conflict()
        if not self._remote.claim(turn, release):
            raise self._conflict()
        # A writer that was believed dead may have moved the tag after all.
        if self._tagged_or_blocked() != before.tagged:
            raise self._conflict()

    def _move_tag(self, manifest: Manifest, release: Release, before: ChannelState) -> None:
        turn = before.turn + 1
        try:
            self._set_tag(manifest, turn)
        except (Refused, Unavailable) as error:
            self._raise_unless_released(manifest, release, before, error)
            return
        self._state = ChannelState(live=release, tagged=manifest.content.id, is_tagged=True, turn=turn, claims=())
        if self._was_overtaken(turn):
            self._raise_unless_released(manifest, release, before, self._conflict())

    def _set_tag(self, manifest: Manifest, turn: int) -> None:
        def require_no_later_turn() -> None:
            if self._remote.turns.has_begun(turn + 1):
                raise self._conflict()

        self.repository.put(self._tag, self._pushed[manifest.id], before_each_try=require_no_later_turn)

    def _was_overtaken(self, turn: int) -> bool:
        """Whether another writer has begun the turn after this one."""
        try:
            return self._remote.turns.has_begun(turn + 1)
        except Unavailable:
            # The tag has moved. A registry that stops answering now is no reason to report a failure.
            return False

    def _raise_unless_released(
        self, manifest: Manifest, release: Release, before: ChannelState, error: EnvbuildError
    ) -> None:
        """Reads the channel again after an error, and raises the error unless the release counts in spite of it."""
        try:
            state = self._undo_late_move(manifest, before, own_turn=before.turn + 1)
            is_released = self.history().release(release.number) == release
        except (Refused, Unavailable):
            raise self._outcome_unknown(error, before.live) from None
        if not is_released:
            self._withdraw(release)
            raise self._not_moved(error) from None
        if state.live != release:
            self.session.progress.warn(f"Another writer has changed {self} since. Read `envbuild history {self}`.")

    def _undo_late_move(self, manifest: Manifest, before: ChannelState, own_turn: int) -> ChannelState:
        """Puts the tag back if this command was so slow that it moved the tag off a later writer's release.

        Returns the state as it was read, before the tag was put back.
        """
        if self._refresh().turn > own_turn:
            self._wait_for_other_writers()
        state = self.state
        image_id = manifest.content.id
        has_moved_tag = state.tagged == image_id and before.tagged != image_id
        if has_moved_tag and state.live and not state.is_tagged:
            live_manifest = self.manifest(state.live.manifest)
            self.ensure_restorable(live_manifest, make_backup=False)
            self._set_tag(live_manifest, state.turn)
        return state

    def _withdraw(self, release: Release) -> None:
        """Tries once to withdraw the claim. That only saves the next writer a wait, so a failure is ignored."""
        # Repeating an import claims the very same release again, and that claim must be able to count.
        if self.session.ledger.is_received(release):
            return
        self.repository.be_brief()
        with suppress(Refused, Unavailable):
            self._remote.withdraw(release)

    def _record(self, release: Release, earlier: Sequence[Release]) -> None:
        with self._warning_on_failure():
            self._remote.record(release)
        with self._warning_on_failure():
            self.record_missing(earlier)
        with self._warning_on_failure():
            # `gc` reads this, to keep the backups of the images that this home has released.
            self.session.ledger.add_releases(str(self), [release])

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (Refused, Unavailable) as error:
            message = f"The tag has moved, and the release counts. Its record is not complete yet: {error.message}"
            self.session.progress.warn(message)

    def _conflict(self) -> Refused:
        message = f"Another writer changed {self} at the same moment."
        return Refused("conflict", message, f"Read `envbuild history {self}`, then try again.")

    # Repairing. No release is added, so no turn is taken.

    def _put_tag_back(self, manifest: Manifest) -> None:
        before = self.state
        self._remote.record_outcome(before)
        # The bytes must be equal too. The same image under another digest is not what was signed and pinned.
        if before.is_tagged and self.repository.get(self._tag) == self._pushed[manifest.id]:
            return
        self._set_tag(manifest, before.turn)
        if self._was_overtaken(before.turn):
            state = self._undo_late_move(manifest, before, own_turn=before.turn)
            if state.live != before.live:
                raise self._conflict()

    def record_missing(self, releases: Sequence[Release]) -> None:
        """Writes the records of those releases that the registry lacks."""
        for release in releases:
            self._remote.record(release)
