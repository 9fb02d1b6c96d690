"""Manifests, evidence, releases and signatures in this home. None of them is ever removed."""

import json
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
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
    """Written before a tag moves, so that the next command can finish or forget what a crash cut short."""

    format: Format = 1
    channel: str
    engine: str | None = None
    content: Sha256
    releases: list[Release]


class LockNeeds(Document):
    """What `gc` has to keep for a lock."""

    files: list[Sha256] = []
    bases: list[LockedBase] = []

    @classmethod
    def of(cls, cells: Collection[LockedCell]) -> "LockNeeds":
        bases = {cell.foundation.base.content: cell.foundation.base for cell in cells}
        files = {file.sha256 for cell in cells for file in cell.files}
        return cls(files=sorted(files), bases=[bases[content] for content in sorted(bases)])


class Ledger:
    def __init__(self, path: Path, is_store_in_use: Callable[[], bool] = lambda: False) -> None:
        self.db = Database(path, is_store_in_use)
        self._origin = f"A record in {path}"

    def close(self) -> None:
        """Closes the database for every thread. Calling it again does nothing."""
        self.db.close()

    def add_manifest(self, manifest: Manifest, *, latest: bool = False, build: str | None = None) -> Manifest:
        """Returns the record as kept: the first one's time stays, and only a new render renews its annotations."""
        with self.db.transaction():
            known = None
            # A damaged record is mended by the same one from elsewhere.
            with suppress(BadInput):
                known = self.manifest(manifest.id)
            if known and build:
                created = {"created": known.annotations.created}
                manifest = manifest.model_copy(update={"annotations": manifest.annotations.model_copy(update=created)})
            elif known:
                manifest = known
            if not known or known.annotations != manifest.annotations:
                row = (manifest.id, manifest.annotations.created, json.dumps(manifest.stored()))
                self.db.query("INSERT OR REPLACE INTO manifests VALUES (?, ?, ?)", *row)
            if latest:
                self.note_used(manifest.id)
            # Only what changes is written: a commit costs a flush to disk.
            if latest and self.latest(manifest.name, manifest.cell) != [manifest.id]:
                self.db.query(
                    "INSERT OR REPLACE INTO latest VALUES (?, ?, ?)", manifest.name, manifest.cell, manifest.id
                )
            if build and self.db.column("SELECT manifest FROM builds WHERE key = ?", build) != [manifest.id]:
                self.db.query("INSERT OR REPLACE INTO builds VALUES (?, ?)", build, manifest.id)
        return manifest

    def add_remote_manifest(self, manifest: Manifest) -> None:
        """One that this home did not know, and has read in a registry."""
        with self.db.transaction():
            self.add_manifest(manifest)
            self.db.query("INSERT OR IGNORE INTO only_read VALUES (?)", manifest.id)

    def note_used(self, manifest_id: str) -> None:
        if self.db.query("SELECT 1 FROM only_read WHERE manifest = ?", manifest_id):
            self.db.query("DELETE FROM only_read WHERE manifest = ?", manifest_id)

    def used_manifests(self) -> list[Manifest]:
        """Those whose image this home has made, or has brought somewhere."""
        return self._manifests("WHERE id NOT IN (SELECT manifest FROM only_read)")

    def manifest(self, manifest_id: str) -> Manifest | None:
        return next(iter(self._manifests("WHERE id = ?", manifest_id)), None)

    def manifests(self, prefix: str = "") -> list[Manifest]:
        return self._manifests("WHERE id >= ? AND id < ? ORDER BY created", prefix, prefix + "g")

    def built_by(self, build: str) -> Manifest | None:
        return next(iter(self._manifests("WHERE id = (SELECT manifest FROM builds WHERE key = ?)", build)), None)

    def _manifests(self, clause: str, *values: str) -> list[Manifest]:
        manifests = []
        for key, text in self.db.query(f"SELECT id, json FROM manifests {clause}", *values):
            manifests.append(parse_manifest(text, self._origin))
            self._require_id(key, manifests[-1].id)
        return manifests

    def _require_id(self, key: str, found: str) -> None:
        if key != found:
            raise self._altered(key, "its content does not give its id")

    def _altered(self, key: str, sign: str) -> BadInput:
        message = f"The record {key[:12]} in {self.db.path} was altered: {sign}."
        return BadInput("damaged-record", message, "Import an export that holds it, or restore a backup.")

    def latest(self, name: str | None = None, cell: str | None = None) -> list[str]:
        statement = "SELECT manifest FROM latest WHERE name = coalesce(?, name) AND cell = coalesce(?, cell)"
        return self.db.column(statement, name, cell)

    def add_received_manifest(self, manifest: Manifest) -> None:
        with self.db.transaction():
            if not self.db.query("SELECT 1 FROM manifests WHERE id = ?", manifest.id):
                self.note_received([manifest.id])
            self.add_manifest(manifest)

    def is_made_here(self, manifest: Manifest) -> bool:
        """It was rendered here, or else has never been in a registry, in an import, or under a channel's tag."""
        if self.db.query("SELECT 1 FROM builds WHERE manifest = ?", manifest.id):
            return True
        is_held = self.db.query("SELECT 1 FROM holds WHERE manifest = ?", manifest.id)
        return not (is_held or self.origins(manifest.id) or self.is_received(manifest))

    def add_received_evidence(self, records: Collection[Evidence]) -> None:
        """Of checks that another home ran."""
        with self.db.transaction():
            new = [one.id for one in records if not self.db.query("SELECT 1 FROM evidence WHERE id = ?", one.id)]
            self.note_received(new)
            self.add_evidence(records)

    def note_received(self, record_ids: Iterable[str]) -> None:
        with self.db.transaction():
            for one in record_ids:
                self.db.query("INSERT OR IGNORE INTO received VALUES (?)", one)

    def is_received(self, record: Manifest | Evidence | Release) -> bool:
        return bool(self.db.query("SELECT 1 FROM received WHERE id = ?", record.id))

    def add_signatures(self, signatures: Iterable[Signature]) -> None:
        """They are verified when they are used."""
        with self.db.transaction():
            for signature in signatures:
                if claim := signature.claim:
                    row = (signature.id, claim.kind, claim.subject, json.dumps(signature.compact()))
                    self.db.query("INSERT OR REPLACE INTO signatures VALUES (?, ?, ?, ?)", *row)

    def signatures(self, kind: Kind, subject: str) -> list[Signature]:
        texts = self.db.column("SELECT json FROM signatures WHERE subject = ? AND kind = ?", subject, kind)
        stored = (parse_stored(Signature, text, self._origin) for text in texts)
        return [signature for signature in stored if signature.is_filed_as(kind, subject)]

    def signatures_of_manifest(self, manifest_id: str) -> list[Signature]:
        return [signature for kind in KINDS_OF_MANIFEST for signature in self.signatures(kind, manifest_id)]

    def add_evidence(self, records: Iterable[Evidence]) -> None:
        """Of checks that this home ran."""
        with self.db.transaction():
            for record in records:
                row = (record.id, record.manifest, record.time, json.dumps(record.compact()))
                self.db.query("INSERT OR REPLACE INTO evidence VALUES (?, ?, ?, ?)", *row)

    def evidence(self, manifest_id: str) -> list[Evidence]:
        records = []
        for key, text in self.db.query("SELECT id, json FROM evidence WHERE manifest = ? ORDER BY time", manifest_id):
            records.append(parse_stored(Evidence, text, self._origin))
            self._require_id(key, record_id(text))
            if records[-1].manifest != manifest_id:
                raise self._altered(key, "it is filed under another manifest than its own")
        return records

    def channels(self) -> list[str]:
        return self.db.column("SELECT channel FROM heads UNION SELECT channel FROM releases ORDER BY channel")

    def history(self, channel: str) -> History:
        """Of a channel on an engine."""
        # In one statement, so that both are of one moment.
        last = "SELECT json FROM releases WHERE channel = ?1 ORDER BY number DESC LIMIT 1"
        ((text, head),) = self.db.query(f"SELECT ({last}), (SELECT id FROM heads WHERE channel = ?1)", channel)
        if head != (text and record_id(text)):
            raise damaged_history(channel, "its last release was altered or removed")
        live = parse_stored(Release, text, self._origin) if text else None
        return History(channel, live, lambda number, _: self._release(channel, number))

    def release_ids(self, channel: str) -> set[str]:
        """Those that the head and the readable releases name, also where the chain is broken."""
        previous = "SELECT json_extract(json, '$.previous') FROM releases WHERE channel = ?1 AND json_valid(json)"
        return set(self.db.column(f"SELECT id FROM heads WHERE channel = ?1 UNION {previous}", channel))

    def _release(self, channel: str, number: int) -> Release | None:
        for text in self.db.column("SELECT json FROM releases WHERE channel = ? AND number = ?", channel, number):
            try:
                return parse_stored(Release, text, self._origin)
            except BadInput:
                raise damaged_history(channel, f"release {number} cannot be read") from None
        return None

    def releases(self, channel: str) -> list[Release]:
        """Of a channel in a registry: those that this home made, oldest first."""
        texts = self.db.column("SELECT json FROM releases WHERE channel = ? ORDER BY number", channel)
        return [parse_stored(Release, text, self._origin) for text in texts]

    def add_releases(self, channel: str, releases: Iterable[Release]) -> None:
        """Ends the channel's intent in the same transaction."""
        with self.db.transaction():
            for release in releases:
                self._write_release(channel, release)
                self.db.query("INSERT OR REPLACE INTO heads VALUES (?, ?)", channel, release.id)
            self.db.query("DELETE FROM intents WHERE channel = ?", channel)

    def mend_releases(self, channel: str, releases: Iterable[Release]) -> None:
        """Leaves the head where it is."""
        with self.db.transaction():
            for release in releases:
                self._write_release(channel, release)

    def _write_release(self, channel: str, release: Release) -> None:
        row = (channel, release.number, release.manifest, json.dumps(release.compact()))
        self.db.query("INSERT OR REPLACE INTO releases VALUES (?, ?, ?, ?)", *row)

    def intend(self, intent: Intent) -> None:
        self.db.query("INSERT INTO intents VALUES (?, ?)", intent.channel, json.dumps(intent.compact()))

    def intent(self, channel: str) -> Intent | None:
        return next(iter(self._intents("WHERE channel = ?", channel)), None)

    def intents(self) -> list[Intent]:
        return self._intents("")

    def _intents(self, clause: str, *values: str) -> list[Intent]:
        texts = self.db.column(f"SELECT json FROM intents {clause}", *values)
        return [parse_stored(Intent, text, self._origin) for text in texts]

    def add_origin(self, manifest_id: str, repository: str) -> None:
        self.db.query("INSERT OR IGNORE INTO origins VALUES (?, ?)", manifest_id, repository)

    def origins(self, manifest_id: str) -> list[str]:
        """The repositories that the image is known to have been pushed to, the earliest first."""
        return self.db.column("SELECT repository FROM origins WHERE manifest = ? ORDER BY rowid", manifest_id)

    def last_pushed(self, repository: str, count: int) -> list[Manifest]:
        clause = "WHERE id IN (SELECT manifest FROM origins WHERE repository = ?) ORDER BY created DESC"
        return self._manifests(f"{clause} LIMIT {count}", repository)

    def hold(self, manifest_id: str) -> None:
        """For an image that was imported, or found under a channel's tag, and that nothing else may keep."""
        self.db.query("INSERT OR REPLACE INTO holds VALUES (?, ?)", manifest_id, time.time())

    def held_since(self, moment: float) -> list[str]:
        return self.db.column("SELECT manifest FROM holds WHERE since >= ?", moment)

    def note_inputs(self, hashes: Iterable[str]) -> None:
        """Imported files and bases, which no lock here may name yet. Each import of inputs replaces the last."""
        self.db.query("DELETE FROM inputs")
        for sha256 in hashes:
            self.db.query("INSERT OR IGNORE INTO inputs VALUES (?)", sha256)

    def inputs(self) -> list[str]:
        return self.db.column("SELECT sha256 FROM inputs")

    def note_lock(self, path: Path, needs: LockNeeds) -> None:
        row = (str(path.absolute()), json.dumps(needs.compact()))
        if self.db.query("SELECT * FROM locks WHERE path = ?", row[0]) != [row]:
            self.db.query("INSERT OR REPLACE INTO locks VALUES (?, ?)", *row)

    def locks(self) -> dict[Path, LockNeeds | None]:
        """With what each needed when it was last used. Release 0.1 did not note that."""
        rows = self.db.query("SELECT path, needs FROM locks")
        return {Path(path): parse_stored(LockNeeds, text, self._origin) if text else None for path, text in rows}

    def lost_since(self) -> str | None:
        """When the records were begun anew beside a store that earlier ones described."""
        return next(iter(self.db.column("SELECT since FROM losses")), None)

    def accept_loss(self) -> None:
        self.db.query("DELETE FROM losses")
