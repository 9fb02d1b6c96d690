"""A channel that is a tag on the engine, with its history in this home."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from envbuild.engine.client import Engine
from envbuild.errors import Refused, Unavailable
from envbuild.home.ledger import Intent
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.releases import copies
from envbuild.releases.channel import Channel


class EngineChannel(Channel):
    def history(self) -> History:
        return self.session.ledger.history(str(self))

    def manifest(self, manifest_id: str) -> Manifest:
        manifest = self.session.ledger.manifest(manifest_id)
        if not manifest:
            message = f"The manifest {manifest_id[:12]} is not in this home."
            raise Refused("missing-record", message, "Import an export that contains it.")
        return manifest

    def known_manifests(self, manifest_ids: Collection[str]) -> dict[str, Manifest]:
        return self.session.ledger.manifests_by_id(manifest_ids)

    def tagged(self) -> str | None:
        return self._tagged_on(self.session.engine)

    def _tagged_on(self, engine: Engine) -> str | None:
        image = engine.inspect(str(self))
        return image.content.id if image else None

    def tagged_reference(self) -> str:
        return str(self)

    def ensure_restorable(self, manifest: Manifest, *, make_backup: bool) -> None:
        # The channel's tag may be the image's only name, and is about to move. So the permanent tag is added first.
        if self.tagged() == manifest.content.id:
            self.session.engine.tag(str(self), manifest.image)
        copies.ensure_image(self.session, manifest)
        if make_backup:
            copies.make_backup(self.session, manifest)

    def _put_tag_back(self, manifest: Manifest) -> None:
        self._set_tag(manifest)

    def _set_tag(self, manifest: Manifest) -> None:
        self.session.engine.tag(manifest.image, str(self))

    def move_through(self, manifest: Manifest, releases: Sequence[Release]) -> None:
        """Records an intent, moves the tag, and then replaces the intent with the releases."""
        session = self.session
        live = self.history().live
        intent = Intent(
            channel=str(self), engine=session.engine.endpoint, content=manifest.content.id, releases=list(releases)
        )
        session.ledger.add_intent(intent)
        with self._moving():
            try:
                self._set_tag(manifest)
            except Unavailable as error:
                self._raise_unless_moved(intent, live, error)
                return
            try:
                session.ledger.add_releases(str(self), releases)
            except Unavailable as error:
                session.progress.warn(f"The tag has moved, and the next command will record that. {error.message}")

    def _raise_unless_moved(self, intent: Intent, live: Release | None, error: Unavailable) -> None:
        """The request to move the tag has failed, but it may still have taken effect."""
        try:
            has_moved = self._resolve(intent)
        except Unavailable:
            raise self._outcome_unknown(error, live) from None
        if not has_moved:
            raise self._not_moved(error) from None

    def recover(self) -> None:
        """After a crash, brings the history into agreement with the tag. A failure is only a warning."""
        ledger = self.session.ledger
        if not ledger.intent(str(self)):
            return
        try:
            with self._locked():
                # The intent may have belonged to a running command, which has finished by now.
                if intent := ledger.intent(str(self)):
                    self._resolve(intent)
        except (Refused, Unavailable) as error:
            message = f"A change to {self} was interrupted, and its outcome is not known yet. {error.message}"
            self.session.progress.warn(message)

    def _prepare_change(self, *, dry_run: bool) -> None:
        intent = self.session.ledger.intent(str(self))
        if not intent:
            return
        try:
            self._resolve(intent)
        except Unavailable:
            if dry_run or intent.engine == self.session.engine.endpoint:
                raise
            # The intent is for another engine. An engine that has been replaced must not block the channel forever.
            self.session.progress.warn(f"Dropping an unfinished change to {self} on {intent.engine}.")
            self.session.ledger.drop_intent(str(self))

    def _resolve(self, intent: Intent) -> bool:
        """Records the intent's releases if the tag has moved, and drops the intent if not. Returns whether it moved."""
        has_moved = self._tagged_on_engine_of(intent) == intent.content
        if has_moved:
            self.session.ledger.add_releases(str(self), intent.releases)
        else:
            self.session.ledger.drop_intent(str(self))
        return has_moved

    def _tagged_on_engine_of(self, intent: Intent) -> str | None:
        """The interrupted command may have used another engine than this command does."""
        with suppress(Unavailable):
            if self.session.engine.endpoint == intent.engine:
                return self.tagged()
        return self._tagged_on(self.session.engine_named(intent.engine))
