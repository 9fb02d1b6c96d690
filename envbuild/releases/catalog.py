"""Lists all that one repository of a registry has on record: its channels, manifests and evidence.

The tag list names the records. Each record is read in one request and then kept in the home, so the next command asks
only for new records.
"""

import itertools
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, partial
from typing import TypeVar

from envbuild.errors import BadInput, EnvbuildError, Refused
from envbuild.model.manifest import Manifest
from envbuild.model.names import RECORD_TAG_PREFIX, ImageName
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import READS_AT_ONCE
from envbuild.releases import channels
from envbuild.releases.channel import Channel
from envbuild.releases.copies import new_evidence
from envbuild.releases.registry_history import channel_tags
from envbuild.releases.registry_records import RemoteRecords, record_tags
from envbuild.session import Session
from envbuild.tasks import in_parallel

Item = TypeVar("Item")
Result = TypeVar("Result")

# The tag list may not show this home's latest pushes yet. This many of them are looked for by name.
_RECENT_PUSHES = 100


def open_catalog(session: Session, text: str) -> "Catalog":
    name = ImageName.parse(text)
    if name.tag or name.digest:
        raise BadInput("bad-reference", f"'{text}' is not a bare repository.", f"Give {name.repository}.")
    return Catalog(session, name)


class Catalog:
    def __init__(self, session: Session, name: ImageName) -> None:
        self._session = session
        self.repository = session.repository(name)
        self.name = str(self.repository.name)
        self._tags = record_tags(session, self.repository)
        self._records = RemoteRecords(session, self.repository)
        # A damaged record does not hide the others, but the caller must report that its answer is incomplete.
        self.unreadable: list[EnvbuildError] = []

    def read_each(self, read: Callable[[Item], Result | None], items: Iterable[Item]) -> list[Result]:
        """Reads in parallel. A bad record goes into `unreadable`, but a registry that does not answer is an error."""

        def attempt(item: Item) -> Result | None:
            try:
                return read(item)
            except (BadInput, Refused, Blocked) as error:
                self.unreadable.append(error)
                return None

        results = in_parallel(attempt, items, READS_AT_ONCE)
        return [result for result in results if result is not None]

    def channels(self) -> list[Channel]:
        """The channels that have a live release."""

        def open_if_live(name: str) -> Channel | None:
            channel = channels.open_channel(self._session, name)
            return channel if channel.history().live else None

        listed = {f"{self.name}:{tag}" for tag in channel_tags(self._tags)}
        # The tag list may be too old to show what this home has just released.
        own = {name for name in channels.in_registries(self._session) if name.startswith(f"{self.name}:")}
        return self.read_each(open_if_live, sorted(listed | own))

    @cached_property
    def manifest_ids(self) -> set[str]:
        """The first 12 digits of each manifest's id."""
        listed = {match[1] for match in self._tags.listed(f"{RECORD_TAG_PREFIX}manifest-", "([0-9a-f]{12})")}
        pushed = {manifest.id[:12] for manifest in self._session.ledger.last_pushed(self.name, _RECENT_PUSHES)}
        unlisted = {short_id for short_id in pushed - listed if self._records.has_manifest(short_id)}
        return listed | unlisted

    def manifests(self, manifest_ids: Collection[str]) -> list[Manifest]:
        """The manifests, oldest first. The home keeps each one, and records that its image is in this repository."""
        ledger = self._session.ledger
        short_ids = {manifest_id[:12] for manifest_id in manifest_ids}
        known = []
        for short_id in short_ids:
            known += ledger.manifests(short_id)
        unknown_ids = short_ids - {manifest.id[:12] for manifest in known}
        new = self.read_each(self._records.manifest, sorted(unknown_ids))
        manifests = [*known, *new]
        # One transaction serves for all, because every commit costs a flush to disk.
        with ledger.db.transaction():
            for manifest in new:
                ledger.add_remote_manifest(manifest, self.name)
            for manifest in known:
                ledger.add_origin(manifest.id, self.name)
        for manifest in manifests:
            self._session.named_origins.setdefault(manifest.id, self.name)
        return sorted(manifests, key=lambda manifest: (manifest.annotations.created, manifest.id))

    def fetch_evidence(self, manifests: Iterable[Manifest]) -> None:
        batches = self.read_each(partial(new_evidence, self._session, self.repository), manifests)
        self._session.ledger.add_received_evidence(list(itertools.chain(*batches)))

    def require_records(self) -> None:
        """Refuses an empty repository. Otherwise a mistyped name would give a normal-looking answer with no results."""
        if not self.manifest_ids and not self.channels() and not self.unreadable:
            hint = (
                f"Check the name. `envbuild push REF {self.name}` puts an environment there. "
                "Quay can take two minutes to list a new one."
            )
            raise BadInput("unknown-repository", f"{self.name} holds no records from envbuild.", hint)

    def incompleteness(self) -> EnvbuildError | None:
        """Warns of each record that could not be read. Returns one error for them all, or None if there were none."""
        errors = {error.message: error for error in self.unreadable}
        for message in sorted(errors):
            self._session.progress.warn(message)
        if not errors:
            return None
        first = errors[min(errors)]
        message = f"This answer is incomplete: {len(errors)} of the records in {self.name} cannot be read."
        return Refused("incomplete", f"{message} {first.message}", first.hint)
