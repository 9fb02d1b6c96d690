"""The SQLite file that holds this home's records."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from envbuild.errors import Unavailable, disk_full, newer_format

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
    # Format 1 kept each layer uncompressed, and so under its own digest.
    "INSERT OR IGNORE INTO parts SELECT layer.value, layer.value, 'none', 0"
    " FROM (SELECT json FROM copies WHERE json_valid(json)) AS copy, json_each(copy.json, '$.layers') AS layer",
    "INSERT OR IGNORE INTO parts SELECT content, json_extract(json, '$.config'), 'none', 0"
    " FROM copies WHERE json_valid(json)",
)
# Each takes a file of the format before it to its own.
_MIGRATIONS = (_FORMAT_1, _FORMAT_2)
_FORMAT = len(_MIGRATIONS)


class Database:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._mutex = threading.RLock()
        with self._errors():
            self._connection = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        if self._version() < _FORMAT:
            self._migrate()
        if self._version() > _FORMAT:
            raise newer_format(str(path), self._version(), _FORMAT)

    def _migrate(self) -> None:
        with self.transaction():
            # Read again: another command may have been here first.
            for version in range(self._version(), _FORMAT):
                for statement in _MIGRATIONS[version]:
                    self.query(statement)
                self.query(f"PRAGMA user_version = {version + 1}")

    def _version(self) -> int:
        return int(self.column("PRAGMA user_version")[0])

    def query(self, statement: str, *values: object) -> list[Any]:
        with self._mutex, self._errors():
            return self._connection.execute(statement, values).fetchall()

    def column(self, statement: str, *values: object) -> list[Any]:
        return [row[0] for row in self.query(statement, *values)]

    @contextmanager
    def transaction(self) -> Iterator[None]:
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
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if "full" in str(error):
                raise disk_full(self.path) from None
            hint = "Check its disk's space and permissions. If it is damaged, restore it, or import an export."
            raise Unavailable("state", f"Cannot use {self.path}: {error}.", hint) from None
