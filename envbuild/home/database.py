"""The SQLite file that holds this home's records."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from envbuild.errors import Unavailable, disk_full, newer_format

_FORMAT = 1
_SCHEMA = (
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


class Database:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._mutex = threading.RLock()
        with self._errors():
            self._connection = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        if self._version() == 0:
            with self.transaction():
                for statement in (*_SCHEMA, f"PRAGMA user_version = {_FORMAT}") if self._version() == 0 else ():
                    self.query(statement)
        if self._version() > _FORMAT:
            raise newer_format(str(path), self._version())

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
