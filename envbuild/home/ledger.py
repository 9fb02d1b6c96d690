"""Manifests, evidence and releases in this home. None of them is ever removed."""

import json
import time
from collections.abc import Iterable
from pathlib import Path

from envbuild.home.database import Database
from envbuild.model.document import Document, Format, Sha256, parse_stored
from envbuild.model.evidence import Evidence
from envbuild.model.manifest import Manifest, parse_manifest
from envbuild.model.release import Release


class Intent(Document):
    """Written before a tag moves, so that the next command can finish or forget what a crash cut short."""

    format: Format = 1
    channel: str
    engine: str | None = None
    content: Sha256
    releases: list[Release]


class Ledger:
    def __init__(self, path: Path) -> None:
        self.db = Database(path)
        self._origin = f"A record in {path}"

    def add_manifest(self, manifest: Manifest, *, latest: bool = False, build: str | None = None) -> Manifest:
        """Returns the record as kept: the first one's time stays, and only a new render renews its annotations."""
        with self.db.transaction():
            known = self.manifest(manifest.id)
            if known and build:
                created = {"created": known.annotations.created}
                manifest = manifest.model_copy(update={"annotations": manifest.annotations.model_copy(update=created)})
            elif known:
                manifest = known
            if not known or known.annotations != manifest.annotations:
                row = (manifest.id, manifest.annotations.created, json.dumps(manifest.stored()))
                self.db.query("INSERT OR REPLACE INTO manifests VALUES (?, ?, ?)", *row)
            # Only what changes is written: a commit costs a flush to disk.
            if latest and self.latest(manifest.name, manifest.cell) != [manifest.id]:
                self.db.query(
                    "INSERT OR REPLACE INTO latest VALUES (?, ?, ?)", manifest.name, manifest.cell, manifest.id
                )
            if build and self.db.column("SELECT manifest FROM builds WHERE key = ?", build) != [manifest.id]:
                self.db.query("INSERT OR REPLACE INTO builds VALUES (?, ?)", build, manifest.id)
        return manifest

    def manifest(self, manifest_id: str) -> Manifest | None:
        return next(iter(self._manifests("WHERE id = ?", manifest_id)), None)

    def manifests(self, prefix: str = "") -> list[Manifest]:
        return self._manifests("WHERE id >= ? AND id < ? ORDER BY created", prefix, prefix + "g")

    def built_by(self, build: str) -> Manifest | None:
        return next(iter(self._manifests("WHERE id = (SELECT manifest FROM builds WHERE key = ?)", build)), None)

    def _manifests(self, clause: str, *values: str) -> list[Manifest]:
        return [
            parse_manifest(text, self._origin)
            for text in self.db.column(f"SELECT json FROM manifests {clause}", *values)
        ]

    def latest(self, name: str | None = None, cell: str | None = None) -> list[str]:
        statement = "SELECT manifest FROM latest WHERE name = coalesce(?, name) AND cell = coalesce(?, cell)"
        return self.db.column(statement, name, cell)

    def add_evidence(self, records: Iterable[Evidence]) -> None:
        with self.db.transaction():
            for record in records:
                row = (record.id, record.manifest, record.time, json.dumps(record.compact()))
                self.db.query("INSERT OR IGNORE INTO evidence VALUES (?, ?, ?, ?)", *row)

    def evidence(self, manifest_id: str) -> list[Evidence]:
        texts = self.db.column("SELECT json FROM evidence WHERE manifest = ? ORDER BY time", manifest_id)
        return [parse_stored(Evidence, text, self._origin) for text in texts]

    def channels(self) -> list[str]:
        return self.db.column("SELECT DISTINCT channel FROM releases ORDER BY channel")

    def releases(self, channel: str) -> list[Release]:
        return self._releases(channel, "ORDER BY number")

    def head(self, channel: str) -> Release | None:
        return next(iter(self._releases(channel, "ORDER BY number DESC LIMIT 1")), None)

    def release(self, channel: str, number: int) -> Release | None:
        return next(iter(self._releases(channel, "AND number = ?", number)), None)

    def _releases(self, channel: str, clause: str, *values: object) -> list[Release]:
        texts = self.db.column(f"SELECT json FROM releases WHERE channel = ? {clause}", channel, *values)
        return [parse_stored(Release, text, self._origin) for text in texts]

    def add_releases(self, channel: str, releases: Iterable[Release]) -> None:
        """Ends the channel's intent in the same transaction."""
        with self.db.transaction():
            for release in releases:
                row = (channel, release.number, release.manifest, json.dumps(release.compact()))
                self.db.query("INSERT OR REPLACE INTO releases VALUES (?, ?, ?, ?)", *row)
            self.db.query("DELETE FROM intents WHERE channel = ?", channel)

    def intend(self, intent: Intent) -> None:
        self.db.query("INSERT INTO intents VALUES (?, ?)", intent.channel, json.dumps(intent.compact()))

    def intents(self) -> list[Intent]:
        return [parse_stored(Intent, text, self._origin) for text in self.db.column("SELECT json FROM intents")]

    def add_origin(self, manifest_id: str, repository: str) -> None:
        self.db.query("INSERT OR IGNORE INTO origins VALUES (?, ?)", manifest_id, repository)

    def origins(self, manifest_id: str) -> list[str]:
        """The repositories that the image is known to have been pushed to."""
        return self.db.column("SELECT repository FROM origins WHERE manifest = ?", manifest_id)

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

    def note_lock(self, path: Path) -> None:
        self.db.query("INSERT OR IGNORE INTO locks VALUES (?)", str(path.absolute()))

    def lock_paths(self) -> list[Path]:
        return list(map(Path, self.db.column("SELECT path FROM locks")))
