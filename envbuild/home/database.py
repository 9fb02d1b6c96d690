"""The SQLite file that holds this home's records."""

import json
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from envbuild.errors import Unavailable, disk_full, newer_format
from envbuild.model.document import digest_of, now

_FORMAT_1 = (
    "CREATE TABLE manifests (id TEXT PRIMARY KEY, created TEXT NOT NULL, json TEXT NOT NULL)",
    "CREATE TABLE evidence (id TEXT PRIMARY KEY, manifest TEXT NOT NULL, time TEXT NOT NULL, json TEXT NOT NULL)",
    "CREATE INDEX evidence_by_manifest ON evidence (manifest, time)",
    "CREATE TABLE latest (name TEXT, cell TEXT, manifest TEXT NOT NULL, PRIMARY KEY (name, cell))",
    "CREATE TABLE builds (key TEXT PRIMARY KEY, manifest TEXT NOT NULL)",
    "CREATE TABLE releases (channel TEXT, number INTEGER, manifest TEXT NOT NULL, json TEXT NOT NULL,"
    " PRIMARY KEY (channel, number))",
    "CREATE TABLE intents (channel TEXT PRIMARY KEY, json TEXT NOT NULL)",
    "CREATE TABLE copies (content TEXT PRIMARY KEY, json TEXT NOT NULL)",
    "CREATE TABLE origins (manifest TEXT, repository TEXT, PRIMARY KEY (manifest, repository))",
    "CREATE TABLE holds (manifest TEXT PRIMARY KEY, since REAL NOT NULL)",
    "CREATE TABLE inputs (sha256 TEXT PRIMARY KEY)",
    "CREATE TABLE locks (path TEXT PRIMARY KEY)",
)
_FORMAT_2 = (
    "CREATE TABLE parts"
    " (part TEXT PRIMARY KEY, sha256 TEXT NOT NULL, compression TEXT NOT NULL, unpacked_size INTEGER NOT NULL)",
    # Format 1 stored each layer uncompressed, so the file's hash is the layer's digest.
    "INSERT OR IGNORE INTO parts SELECT layer.value, layer.value, 'none', 0"
    " FROM (SELECT json FROM copies WHERE json_valid(json)) AS copy, json_each(copy.json, '$.layers') AS layer",
    "INSERT OR IGNORE INTO parts SELECT content, json_extract(json, '$.config'), 'none', 0"
    " FROM copies WHERE json_valid(json)",
)
_FORMAT_3 = (
    # The id of each channel's last release. Each release names the one before it, so this id protects them all.
    "CREATE TABLE heads (channel TEXT PRIMARY KEY, id TEXT NOT NULL)",
    "INSERT INTO heads SELECT channel, record_id(json) FROM (SELECT channel, json, max(number) FROM releases"
    " GROUP BY channel)",
    # What a lock file needed when it was last used. The user who runs `gc` may have no right to read that file.
    "ALTER TABLE locks ADD COLUMN needs TEXT",
    # This table has a row if the database was created when the store already had files.
    "CREATE TABLE losses (since TEXT NOT NULL)",
)
_FORMAT_4 = (
    "CREATE TABLE signatures (id TEXT PRIMARY KEY, kind TEXT NOT NULL, subject TEXT NOT NULL, json TEXT NOT NULL)",
    "CREATE INDEX signatures_by_subject ON signatures (subject)",
    # The records that another home made. --sign must not sign them as this home's own work.
    "CREATE TABLE received (id TEXT PRIMARY KEY)",
    # Earlier formats did not note that. Any evidence may have been imported, and so may the releases of held images.
    "INSERT INTO received SELECT id FROM evidence",
    "INSERT OR IGNORE INTO received SELECT record_id(json) FROM releases"
    " WHERE manifest IN (SELECT manifest FROM holds)",
    # Manifests that were only read in a registry. On a shared engine, their images are someone else's.
    "CREATE TABLE only_read (manifest TEXT PRIMARY KEY)",
)
# Each entry upgrades a database by one format. A new database has format 0, and goes through them all.
_MIGRATIONS = (_FORMAT_1, _FORMAT_2, _FORMAT_3, _FORMAT_4)
_FORMAT = len(_MIGRATIONS)
# How long to wait while another command writes.
_BUSY_SECONDS = 60


def record_id(text: str) -> str:
    """The id of a stored release or evidence record. It is empty if the text is not JSON."""
    try:
        return digest_of(json.loads(text))
    except (ValueError, TypeError):
        return ""


class Database:
    """One connection, which threads take turns to use. Opening an older database upgrades it."""

    def __init__(self, path: Path, is_store_in_use: Callable[[], bool] = lambda: False) -> None:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # SQLite would make it 0644, whatever the umask of a group that shares the home allows.
            path.touch()
        self.path = path
        self._mutex = threading.RLock()
        with self._explaining_errors():
            self._connection = sqlite3.connect(
                path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        try:
            if self._version() < _FORMAT:
                self._migrate(is_store_in_use)
            if self._version() > _FORMAT:
                raise newer_format(str(path), self._version(), _FORMAT)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Closes the one connection that all threads share. Calling it again does nothing."""
        with self._mutex:
            self._connection.close()

    def _migrate(self, is_store_in_use: Callable[[], bool]) -> None:
        self._connection.create_function("record_id", 1, record_id)
        with self.transaction():
            # Another command may have upgraded the file while this one waited for the transaction.
            old_version = self._version()
            for version in range(old_version, _FORMAT):
                for statement in _MIGRATIONS[version]:
                    self.query(statement)
                self.query(f"PRAGMA user_version = {version + 1}")
            if old_version == 0 and is_store_in_use():
                self.query("INSERT INTO losses VALUES (?)", now())

    def _version(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def query(self, statement: str, *values: object) -> list[Any]:
        with self._mutex, self._explaining_errors():
            return self._connection.execute(statement, values).fetchall()

    def column(self, statement: str, *values: object) -> list[Any]:
        """The first column of every row."""
        return [row[0] for row in self.query(statement, *values)]

    def value(self, statement: str, *values: object) -> Any:
        """The first column of the first row, or None if there is no row."""
        column = self.column(statement, *values)
        return column[0] if column else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commits at the end of the block, or rolls back on an error. A nested block joins the outer transaction."""
        with self._mutex:
            if self._connection.in_transaction:
                yield
                return
            self.query("BEGIN IMMEDIATE")
            try:
                yield
                self.query("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self.query("ROLLBACK")

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if "full" in str(error):
                raise disk_full(self.path) from None
            if "readonly" in str(error):
                hint = f"To share this home with a group, its owner runs `chmod -R g+w {self.path.parent}`."
                raise Unavailable("state", f"Cannot write to {self.path}.", hint) from None
            hint = (
                "Check the disk's free space and the file's permissions. "
                "If the file is damaged, replace it with a saved copy, or import an export."
            )
            raise Unavailable("state", f"Cannot use {self.path}: {error}.", hint) from None
