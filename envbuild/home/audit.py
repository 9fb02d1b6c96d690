"""Reads every record in a home, and says which are missing or damaged."""

from collections.abc import Callable, Iterator
from functools import partial

from envbuild.errors import BadInput, Refused
from envbuild.home.ledger import Ledger
from envbuild.model.names import ImageName

DAMAGE_REMEDY = "Restore state.db from a backup, or import an export that holds the record."
LOSS_REMEDY = "Restore state.db from a backup. If it is gone for good, `envbuild gc --accept-loss` deletes those files."


def loss(ledger: Ledger) -> str | None:
    if since := ledger.lost_since():
        return f"Records are missing: {ledger.db.path} was begun anew on {since[:10]}, beside files stored before."
    return None


def record_problems(ledger: Ledger) -> Iterator[str]:
    db = ledger.db
    verdict = db.column("PRAGMA quick_check")[0]
    if verdict != "ok":
        yield f"{db.path} is damaged: {verdict}."
        return

    manifest_ids = db.column("SELECT id FROM manifests")
    readings: list[Callable[[], object]] = [ledger.intents, ledger.locks]
    readings += [partial(ledger.manifest, one) for one in manifest_ids]
    readings += [partial(ledger.evidence, one) for one in db.column("SELECT DISTINCT manifest FROM evidence")]
    readings += [partial(_read_channel, ledger, one) for one in ledger.channels()]
    for read in readings:
        try:
            read()
        except (BadInput, Refused) as error:
            yield error.message

    if db.column("SELECT content FROM copies WHERE NOT json_valid(json)"):
        yield f"A record of a backup in {db.path} is not valid JSON."
    for table in ("releases", "latest", "evidence"):
        for missing in sorted(set(db.column(f"SELECT manifest FROM {table}")) - set(manifest_ids)):
            yield f"The manifest {missing[:12]} is missing from {db.path}, though its {table} are there."


def _read_channel(ledger: Ledger, channel: str) -> None:
    if ImageName.parse(channel).registry:
        # The home has only the releases that it made itself, which are no chain.
        ledger.releases(channel)
    else:
        list(ledger.history(channel).newest_first())
