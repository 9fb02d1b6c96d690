"""Reads every record in a home, and reports those that are missing or damaged."""

from collections.abc import Callable, Iterator
from functools import partial

from envbuild.errors import BadInput, Refused
from envbuild.home.ledger import Ledger
from envbuild.model.names import ImageName

DAMAGE_REMEDY = "Replace state.db with a saved copy of that file, or import an export that contains the record."
LOSS_REMEDY = (
    "Replace state.db with a saved copy of that file. "
    "If you have none, `envbuild gc --accept-loss` deletes the stored files that have no record."
)


def loss(ledger: Ledger) -> str | None:
    """A message if the database was lost while the store kept its files, or else None."""
    since = ledger.lost_since()
    if not since:
        return None
    return f"Records are missing: {ledger.db.path} was created on {since[:10]}, but the store has older files."


def record_problems(ledger: Ledger) -> Iterator[str]:
    """One message for each problem in the database."""
    db = ledger.db
    verdict = db.value("PRAGMA quick_check")
    if verdict != "ok":
        yield f"{db.path} is damaged: {verdict}."
        return

    yield from _unreadable_records(ledger)
    if db.query("SELECT content FROM copies WHERE NOT json_valid(json)"):
        yield f"The record of an image's backup in {db.path} is not valid JSON."
    yield from _missing_manifests(ledger)


def _unreadable_records(ledger: Ledger) -> Iterator[str]:
    """The ledger checks each record as it reads it, so reading a record is enough to test it."""
    readers: list[Callable[[], object]] = [ledger.intents, ledger.locks]
    for manifest_id in ledger.db.column("SELECT id FROM manifests"):
        readers.append(partial(ledger.manifest, manifest_id))
    for manifest_id in ledger.db.column("SELECT DISTINCT manifest FROM evidence"):
        readers.append(partial(ledger.evidence, manifest_id))
    for channel in ledger.channels():
        readers.append(partial(_read_channel, ledger, channel))

    for read in readers:
        try:
            read()
        except (BadInput, Refused) as error:
            yield error.message


def _read_channel(ledger: Ledger, channel: str) -> None:
    if ImageName.parse(channel).registry:
        # Of a channel in a registry, the home has only the releases that it made itself. Gaps are normal there.
        ledger.releases(channel)
    else:
        list(ledger.history(channel).newest_first())


def _missing_manifests(ledger: Ledger) -> Iterator[str]:
    db = ledger.db
    for table in ("releases", "latest", "evidence"):
        # In this order, so that a manifest which another command adds at this moment is not reported.
        referenced = set(db.column(f"SELECT manifest FROM {table}"))
        present = set(db.column("SELECT id FROM manifests"))
        for manifest_id in sorted(referenced - present):
            yield f"The manifest {manifest_id[:12]} is missing from {db.path}, but the table '{table}' refers to it."
