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
            raise Refused("missing-record", f"The manifest {manifest_id[:12]} is not here.", "Import an export of it.")
        return manifest

    def known_manifests(self, manifest_ids: Collection[str]) -> dict[str, Manifest]:
        return {one.id: one for one in map(self.session.ledger.manifest, manifest_ids) if one}

    def tagged(self, engine: Engine | None = None) -> str | None:
        image = (engine or self.session.engine).inspect(str(self))
        return image.content.id if image else None

    def tagged_reference(self) -> str:
        return str(self)

    def ensure_restorable(self, manifest: Manifest, *, keep: bool) -> None:
        if self.tagged() == manifest.content.id:
            self.session.engine.tag(str(self), manifest.image)
        copies.ensure_image(self.session, manifest)
        if keep:
            copies.keep_copy(self.session, manifest)

    def _repair(self, manifest: Manifest) -> None:
        self._point(manifest)

    def _point(self, manifest: Manifest) -> None:
        self.session.engine.tag(manifest.image, str(self))

    def move_through(self, manifest: Manifest, releases: Sequence[Release]) -> None:
        session, live = self.session, self.history().live
        intent = Intent(
            channel=str(self), engine=session.engine.endpoint, content=manifest.content.id, releases=list(releases)
        )
        session.ledger.add_intent(intent)
        with self._moving():
            try:
                self._point(manifest)
            except Unavailable as error:
                try:
                    has_moved = self._settle(intent)
                except Unavailable:
                    raise self._not_known(error, live) from None
                if not has_moved:
                    raise self._not_moved(error) from None
                return
            try:
                session.ledger.add_releases(str(self), releases)
            except Unavailable as error:
                session.progress.warn(f"The tag has moved, and the next command will record that. {error.message}")

    def settle(self) -> None:
        """After a crash, brings the history into agreement with the tag."""
        if not self.session.ledger.intent(str(self)):
            return
        try:
            with self._locked():
                if intent := self.session.ledger.intent(str(self)):
                    self._settle(intent)
        except (Refused, Unavailable) as error:
            self.session.progress.warn(f"A change to {self} was cut short, and cannot be settled yet. {error.message}")

    def _make_ready(self, *, dry_run: bool) -> None:
        intent = self.session.ledger.intent(str(self))
        if not intent:
            return
        try:
            self._settle(intent)
        except Unavailable:
            # An engine that has been replaced must not block the channel for good.
            if dry_run or intent.engine == self.session.engine.endpoint:
                raise
            self.session.progress.warn(f"Dropping an unfinished change to {self} on {intent.engine}.")
            self.session.ledger.add_releases(str(self), [])

    def _settle(self, intent: Intent) -> bool:
        """Says whether the tag had moved."""
        has_moved = self._tagged_for(intent) == intent.content
        self.session.ledger.add_releases(str(self), intent.releases if has_moved else [])
        return has_moved

    def _tagged_for(self, intent: Intent) -> str | None:
        """Asks the engine that the cut-short command used."""
        with suppress(Unavailable):
            if self.session.engine.endpoint == intent.engine:
                return self.tagged()
        return self.tagged(self.session.engine_named(intent.engine))
