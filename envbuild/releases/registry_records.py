"""Reads and writes the records of manifests and of their evidence in a registry."""

import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from envbuild.errors import Refused
from envbuild.model.document import parse_stored
from envbuild.model.evidence import Evidence
from envbuild.model.manifest import Manifest, parse_manifest
from envbuild.model.names import RECORD_TAG_PREFIX
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import RemoteImage, Repository
from envbuild.releases.record_tags import RecordTags
from envbuild.session import Session


def record_tags(session: Session, repository: Repository) -> RecordTags:
    """The one `RecordTags` that this command uses for the repository."""
    return session.once.do(("record tags", repository.name), lambda: RecordTags(repository))


def _manifest_name(manifest_id: str) -> str:
    return f"{RECORD_TAG_PREFIX}manifest-{manifest_id[:12]}"


def _evidence_prefix(manifest_id: str) -> str:
    return f"{RECORD_TAG_PREFIX}evidence-{manifest_id[:12]}-"


def _result_prefix(manifest_id: str) -> str:
    """Evidence has a second tag, numbered 1, 2, 3 and so on. Counting up finds a failure that is not listed yet."""
    return f"{RECORD_TAG_PREFIX}result-{manifest_id[:12]}-"


class RemoteRecords:
    def __init__(self, session: Session, repository: Repository) -> None:
        self._tags = record_tags(session, repository)
        # For each manifest id, the first result number that may be free.
        self._next_numbers: dict[str, int] = {}

    def has_manifest(self, manifest_id: str) -> bool:
        return self._tags.exists(_manifest_name(manifest_id))

    def manifest(self, manifest_id: str) -> Manifest:
        name = _manifest_name(manifest_id)
        manifest = parse_manifest(self._tags.read(name), self._tags.origin(name))
        if not manifest.id.startswith(manifest_id):
            message = f"{self._tags.origin(name)} holds another manifest."
            raise Refused("missing-record", message, "Push the right one again.")
        return manifest

    def evidence(self, manifest_id: str, known: Iterable[Evidence]) -> list[Evidence]:
        """The manifest's evidence in the registry, except for the records in `known`."""
        known_ids = {record.id[:12] for record in known}
        records = list(self._unlisted_evidence(manifest_id))
        for match in self._tags.listed(_evidence_prefix(manifest_id), "([0-9a-f]{12})"):
            short_id = match[1]
            if short_id not in known_ids:
                records.append(self._listed_evidence(match.string, short_id))
        return [record for record in records if record.manifest == manifest_id and record.id[:12] not in known_ids]

    def removed_results(self, manifest_id: str) -> list[str]:
        """The names of the results that someone has deleted. Results are numbered without gaps, so a gap shows that."""
        prefix = _result_prefix(manifest_id)
        names = [f"{prefix}{number}" for number in range(1, self._tags.highest_number(prefix))]
        return [self._tags.origin(name) for name in names if not self._tags.is_known(name)]

    def _listed_evidence(self, name: str, short_id: str) -> Evidence:
        record = parse_stored(Evidence, self._tags.read(name), self._tags.origin(name))
        if not record.id.startswith(short_id):
            message = f"{self._tags.origin(name)} was altered: its content does not match its name."
            raise Refused("damaged-record", message, "Delete that tag, and push from the machine that ran the test.")
        return record

    def _unlisted_evidence(self, manifest_id: str) -> Iterator[Evidence]:
        """The results whose numbers come after the last one in the tag list."""
        prefix = _result_prefix(manifest_id)
        # Only Harbor blocks a tag, and its tag list is always up to date.
        with suppress(Blocked):
            for number in itertools.count(self._tags.highest_number(prefix) + 1):
                name = f"{prefix}{number}"
                text = self._tags.find(name)
                if text is None:
                    return
                yield parse_stored(Evidence, text, self._tags.origin(name))

    def publish(self, manifest: Manifest, evidence: Iterable[Evidence]) -> None:
        """Writes the records that the registry lacks."""
        # Failures go first, so that an interrupted push never leaves only the passes in the registry.
        failures_first = sorted(evidence, key=lambda record: not record.failures)
        for record in failures_first:
            name = _evidence_prefix(manifest.id) + record.id[:12]
            if not self._tags.is_known(name):
                self._publish_evidence(name, record)
        if not self.has_manifest(manifest.id):
            image = self._tags.upload(json.dumps(manifest.stored()))
            self._tags.write(_manifest_name(manifest.id), image)

    def _publish_evidence(self, name: str, record: Evidence) -> None:
        image = self._tags.upload(json.dumps(record.compact()))
        if not self._tags.exists(name):
            self._tags.write(name, image)
        # A registry that blocks tags has an up-to-date tag list, so the number is not needed there.
        with suppress(Blocked):
            self._add_result_number(record.manifest, image)

    def _add_result_number(self, manifest_id: str, image: RemoteImage) -> None:
        """Tags an evidence record with the first free number."""
        repository = self._tags.repository
        prefix = _result_prefix(manifest_id)
        first = self._next_numbers.get(manifest_id)
        if first is None:
            first = self._tags.highest_number(prefix) + 1
        for number in itertools.count(first):
            name = f"{prefix}{number}"
            tagged = repository.get(name)
            if not tagged:
                # Another machine may take the same number at this moment, so the tag is read back.
                repository.put_permanent(name, image)
                tagged = repository.get(name)
            if tagged == image:
                self._next_numbers[manifest_id] = number + 1
                return
