"""Reads and writes the records in a home's database.

Manifests, evidence, releases and signatures are never removed. Each is checked against its id when it is read or used.
"""

import json
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from envbuild.errors import BadInput
from envbuild.home.database import Database, record_id
from envbuild.model.document import Document, Format, Sha256, parse_stored
from envbuild.model.evidence import Evidence
from envbuild.model.history import History, damaged_history
from envbuild.model.lock import LockedBase, LockedCell
from envbuild.model.manifest import Manifest, parse_manifest
from envbuild.model.release import Release
from envbuild.model.signature import KINDS_OF_MANIFEST, Kind, Signature


class Intent(Document):
    """A record that a channel's tag is about to move. After a crash, the next command finishes or drops the change."""

    format: Format = 1
    channel: str
    engine: str | None = None
    # The id of the image that the tag is to name.
    content: Sha256
    releases: list[Release]


class LockNeeds(Document):
    """The files and base images that `gc` has to keep for a lock file."""

    files: list[Sha256] = []
    bases: list[LockedBase] = []

    @classmethod
    def of(cls, cells: Collection[LockedCell]) -> "LockNeeds":
        bases = {cell.foundation.base.content: cell.foundation.base for cell in cells}
        files: set[str] = set()
        for cell in cells:
            files.update(file.sha256 for file in cell.files)
        return cls(files=sorted(files), bases=[bases[content] for content in sorted(bases)])


class Ledger:
    def __init__(self, path: Path, is_store_in_use: Callable[[], bool] = lambda: False) -> None:
        self.db = Database(path, is_store_in_use)
        self._origin = f"A record in {path}"

    def close(self) -> None:
        """Closes the database for every thread. Calling it again does nothing."""
        self.db.close()

    # Manifests

    def add_manifest(self, manifest: Manifest, *, latest: bool = False, build: str | None = None) -> Manifest:
        """Stores the manifest, and returns it as it is stored.

        `latest` makes it the latest manifest of its cell. `build` is the key of the render that made it.
        """
        # Only what changes is written, because every commit costs a flush to disk.
        with self.db.transaction():
            existing = self._manifest_if_readable(manifest.id)
            if existing and build:
                # A new render replaces the annotations, except for the time of the first render.
                manifest = _with_created(manifest, existing.annotations.created)
            elif existing:
                manifest = existing
            if not existing or existing.annotations != manifest.annotations:
                row = (manifest.id, manifest.annotations.created, json.dumps(manifest.stored()))
                self.db.query("INSERT OR REPLACE INTO manifests VALUES (?, ?, ?)", *row)
            if latest:
                self._set_latest(manifest)
            if build:
                self._set_built_by(build, manifest)
        return manifest

    def _manifest_if_readable(self, manifest_id: str) -> Manifest | None:
        """A damaged record counts as absent, so that adding the same manifest again repairs it."""
        try:
            return self.manifest(manifest_id)
        except BadInput:
            return None

    def _set_latest(self, manifest: Manifest) -> None:
        self.note_used(manifest.id)
        if self.latest(manifest.name, manifest.cell) != [manifest.id]:
            self.db.query("INSERT OR REPLACE INTO latest VALUES (?, ?, ?)", manifest.name, manifest.cell, manifest.id)

    def _set_built_by(self, build: str, manifest: Manifest) -> None:
        if self.db.value("SELECT manifest FROM builds WHERE key = ?", build) != manifest.id:
            self.db.query("INSERT OR REPLACE INTO builds VALUES (?, ?)", build, manifest.id)

    def add_remote_manifest(self, manifest: Manifest, repository: str) -> None:
        """Stores a manifest that is new to this home, and that was read in that repository of a registry."""
        with self.db.transaction():
            self.add_manifest(manifest)
            self.db.query("INSERT OR IGNORE INTO only_read VALUES (?)", manifest.id)
            self.add_origin(manifest.id, repository)

    def note_used(self, manifest_id: str) -> None:
        """Records that this home has built or restored the image, and has not only read its manifest."""
        if self.db.query("SELECT 1 FROM only_read WHERE manifest = ?", manifest_id):
            self.db.query("DELETE FROM only_read WHERE manifest = ?", manifest_id)

    def used_manifests(self) -> list[Manifest]:
        """All manifests, except those that this home has only read in a registry."""
        return self._select_manifests("WHERE id NOT IN (SELECT manifest FROM only_read)")

    def manifest(self, manifest_id: str) -> Manifest | None:
        return self._select_manifest("WHERE id = ?", manifest_id)

    def manifests(self, prefix: str = "") -> list[Manifest]:
        """The manifests whose id begins with `prefix`, oldest first."""
        # "g" sorts after every hexadecimal digit. Unlike LIKE, a range uses the index.
        return self._select_manifests("WHERE id >= ? AND id < ? ORDER BY created", prefix, prefix + "g")

    def manifests_by_id(self, manifest_ids: Iterable[str]) -> dict[str, Manifest]:
        """An id that this home does not know is left out."""
        manifests = {}
        for manifest_id in manifest_ids:
            if manifest := self.manifest(manifest_id):
                manifests[manifest_id] = manifest
        return manifests

    def built_by(self, build: str) -> Manifest | None:
        """The manifest that the render with this key made."""
        return self._select_manifest("WHERE id = (SELECT manifest FROM builds WHERE key = ?)", build)

    def latest(self, name: str | None = None, cell: str | None = None) -> list[str]:
        """The id of each cell's latest manifest. A filter that is None matches everything."""
        statement = "SELECT manifest FROM latest WHERE name = coalesce(?, name) AND cell = coalesce(?, cell)"
        return self.db.column(statement, name, cell)

    def _select_manifest(self, clause: str, *values: str) -> Manifest | None:
        manifests = self._select_manifests(clause, *values)
        return manifests[0] if manifests else None

    def _select_manifests(self, clause: str, *values: str) -> list[Manifest]:
        manifests = []
        for key, text in self.db.query(f"SELECT id, json FROM manifests {clause}", *values):
            manifest = parse_manifest(text, self._origin)
            self._require_id(key, manifest.id)
            manifests.append(manifest)
        return manifests

    def _require_id(self, key: str, computed_id: str) -> None:
        if key != computed_id:
            raise self._altered_record(key, "its content does not match its id")

    def _altered_record(self, key: str, reason: str) -> BadInput:
        message = f"The record {key[:12]} in {self.db.path} was altered: {reason}."
        hint = "Import an export that contains the record, or replace state.db with a saved copy of that file."
        return BadInput("damaged-record", message, hint)

    # Evidence

    def add_evidence(self, records: Iterable[Evidence]) -> None:
        """Stores the results of checks that this home ran."""
        with self.db.transaction():
            for record in records:
                row = (record.id, record.manifest, record.time, json.dumps(record.compact()))
                self.db.query("INSERT OR REPLACE INTO evidence VALUES (?, ?, ?, ?)", *row)

    def evidence(self, manifest_id: str) -> list[Evidence]:
        """The manifest's evidence, oldest first."""
        records = []
        for key, text in self.db.query("SELECT id, json FROM evidence WHERE manifest = ? ORDER BY time", manifest_id):
            record = parse_stored(Evidence, text, self._origin)
            self._require_id(key, record_id(text))
            if record.manifest != manifest_id:
                raise self._altered_record(key, "it is stored under the wrong manifest")
            records.append(record)
        return records

    # Received records. Another home made them, so --sign must not sign them as this home's own work.

    def add_received_manifest(self, manifest: Manifest) -> None:
        with self.db.transaction():
            if not self._has_record("manifests", manifest.id):
                self.note_received([manifest.id])
            self.add_manifest(manifest)

    def add_received_evidence(self, records: Collection[Evidence]) -> None:
        """Stores the results of checks that another home ran. This home's own results stay its own."""
        with self.db.transaction():
            new_ids = [record.id for record in records if not self._has_record("evidence", record.id)]
            self.note_received(new_ids)
            self.add_evidence(records)

    def note_received(self, record_ids: Iterable[str]) -> None:
        with self.db.transaction():
            for key in record_ids:
                self.db.query("INSERT OR IGNORE INTO received VALUES (?)", key)

    def is_received(self, record: Manifest | Evidence | Release) -> bool:
        return self._has_record("received", record.id)

    def is_made_here(self, manifest: Manifest) -> bool:
        """Whether this home rendered or captured the image itself."""
        if self.db.query("SELECT 1 FROM builds WHERE manifest = ?", manifest.id):
            return True
        # A capture leaves no record of a build. It counts only if nothing shows that it may come from elsewhere.
        if self.db.query("SELECT 1 FROM holds WHERE manifest = ?", manifest.id):
            return False
        if self.origins(manifest.id):
            return False
        return not self.is_received(manifest)

    def _has_record(self, table: str, key: str) -> bool:
        return bool(self.db.query(f"SELECT 1 FROM {table} WHERE id = ?", key))

    # Signatures

    def add_signatures(self, signatures: Iterable[Signature]) -> None:
        """Stores signatures without verifying them. A signature is verified each time it is used."""
        with self.db.transaction():
            for signature in signatures:
                if claim := signature.claim:
                    row = (signature.id, claim.kind, claim.subject, json.dumps(signature.compact()))
                    self.db.query("INSERT OR REPLACE INTO signatures VALUES (?, ?, ?, ?)", *row)

    def signatures(self, kind: Kind, subject: str) -> list[Signature]:
        texts = self.db.column("SELECT json FROM signatures WHERE subject = ? AND kind = ?", subject, kind)
        signatures = [parse_stored(Signature, text, self._origin) for text in texts]
        return [signature for signature in signatures if signature.is_filed_as(kind, subject)]

    def signatures_of_manifest(self, manifest_id: str) -> list[Signature]:
        signatures = []
        for kind in KINDS_OF_MANIFEST:
            signatures += self.signatures(kind, manifest_id)
        return signatures

    # Channels and their releases. A channel's "head" is the id of its last release.

    def channels(self) -> list[str]:
        return self.db.column("SELECT channel FROM heads UNION SELECT channel FROM releases ORDER BY channel")

    def history(self, channel: str) -> History:
        """The history of a channel on an engine."""
        # One statement reads both values, so that another command cannot add a release between them.
        select_last = "SELECT json FROM releases WHERE channel = ?1 ORDER BY number DESC LIMIT 1"
        select_head = "SELECT id FROM heads WHERE channel = ?1"
        last_text, head = self.db.query(f"SELECT ({select_last}), ({select_head})", channel)[0]

        last_id = None if last_text is None else record_id(last_text)
        if head != last_id:
            raise damaged_history(channel, "its last release was altered or removed")
        live = parse_stored(Release, last_text, self._origin) if last_text else None
        return History(channel, live, lambda number, _release_id: self._release(channel, number))

    def _release(self, channel: str, number: int) -> Release | None:
        text = self.db.value("SELECT json FROM releases WHERE channel = ? AND number = ?", channel, number)
        if text is None:
            return None
        try:
            return parse_stored(Release, text, self._origin)
        except BadInput:
            raise damaged_history(channel, f"release {number} cannot be read") from None

    def release_ids(self, channel: str) -> set[str]:
        """The head, and every id that a readable release names as its predecessor. A damaged history is no error."""
        previous = "SELECT json_extract(json, '$.previous') FROM releases WHERE channel = ?1 AND json_valid(json)"
        return set(self.db.column(f"SELECT id FROM heads WHERE channel = ?1 UNION {previous}", channel))

    def releases(self, channel: str) -> list[Release]:
        """The releases that this home made on a channel in a registry, oldest first."""
        texts = self.db.column("SELECT json FROM releases WHERE channel = ? ORDER BY number", channel)
        return [parse_stored(Release, text, self._origin) for text in texts]

    def add_releases(self, channel: str, releases: Iterable[Release]) -> None:
        """Appends the releases, and drops the channel's intent in the same transaction."""
        with self.db.transaction():
            for release in releases:
                self._write_release(channel, release)
                self.db.query("INSERT OR REPLACE INTO heads VALUES (?, ?)", channel, release.id)
            self.drop_intent(channel)

    def rewrite_releases(self, channel: str, releases: Iterable[Release]) -> None:
        """Writes lost or damaged releases again. The head does not move."""
        with self.db.transaction():
            for release in releases:
                self._write_release(channel, release)

    def _write_release(self, channel: str, release: Release) -> None:
        row = (channel, release.number, release.manifest, json.dumps(release.compact()))
        self.db.query("INSERT OR REPLACE INTO releases VALUES (?, ?, ?, ?)", *row)

    # Intents

    def add_intent(self, intent: Intent) -> None:
        self.db.query("INSERT INTO intents VALUES (?, ?)", intent.channel, json.dumps(intent.compact()))

    def drop_intent(self, channel: str) -> None:
        self.db.query("DELETE FROM intents WHERE channel = ?", channel)

    def intent(self, channel: str) -> Intent | None:
        text = self.db.value("SELECT json FROM intents WHERE channel = ?", channel)
        if text is None:
            return None
        return parse_stored(Intent, text, self._origin)

    def intents(self) -> list[Intent]:
        return [parse_stored(Intent, text, self._origin) for text in self.db.column("SELECT json FROM intents")]

    # Origins: the repositories from which an image can be pulled again.

    def add_origin(self, manifest_id: str, repository: str) -> None:
        self.db.query("INSERT OR IGNORE INTO origins VALUES (?, ?)", manifest_id, repository)

    def origins(self, manifest_id: str) -> list[str]:
        """The repositories that the image is known to have been pushed to, the earliest first."""
        return self.db.column("SELECT repository FROM origins WHERE manifest = ? ORDER BY rowid", manifest_id)

    def last_pushed(self, repository: str, count: int) -> list[Manifest]:
        """The newest manifests that are known to be in the repository, newest first."""
        clause = "WHERE id IN (SELECT manifest FROM origins WHERE repository = ?) ORDER BY created DESC"
        return self._select_manifests(f"{clause} LIMIT {count}", repository)

    # What `gc` has to keep

    def hold(self, manifest_id: str) -> None:
        """Protects an image from `gc` for a while: it was imported, or was found under a channel's tag."""
        self.db.query("INSERT OR REPLACE INTO holds VALUES (?, ?)", manifest_id, time.time())

    def held_since(self, moment: float) -> list[str]:
        """The ids of the manifests that were put on hold at that Unix time, or later."""
        return self.db.column("SELECT manifest FROM holds WHERE since >= ?", moment)

    def note_inputs(self, hashes: Iterable[str]) -> None:
        """Protects imported files and bases, which no lock file here may name yet. Each call replaces the last."""
        self.db.query("DELETE FROM inputs")
        for sha256 in hashes:
            self.db.query("INSERT OR IGNORE INTO inputs VALUES (?)", sha256)

    def inputs(self) -> list[str]:
        return self.db.column("SELECT sha256 FROM inputs")

    def note_lock(self, path: Path, needs: LockNeeds) -> None:
        key = str(path.absolute())
        text = json.dumps(needs.compact())
        if self.db.value("SELECT needs FROM locks WHERE path = ?", key) != text:
            self.db.query("INSERT OR REPLACE INTO locks VALUES (?, ?)", key, text)

    def locks(self) -> dict[Path, LockNeeds | None]:
        """Each known lock file, with what it needed when it was last used. envbuild 0.1 recorded only the path."""
        locks = {}
        for path, text in self.db.query("SELECT path, needs FROM locks"):
            locks[Path(path)] = parse_stored(LockNeeds, text, self._origin) if text else None
        return locks

    def lost_since(self) -> str | None:
        """When this database was created, if the store already had files then. Their records were lost."""
        since: str | None = self.db.value("SELECT since FROM losses")
        return since

    def accept_loss(self) -> None:
        self.db.query("DELETE FROM losses")


def _with_created(manifest: Manifest, created: str) -> Manifest:
    annotations = manifest.annotations.model_copy(update={"created": created})
    return manifest.model_copy(update={"annotations": annotations})
