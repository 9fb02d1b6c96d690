"""Manifests and their evidence in a registry."""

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
    return session.once.do(("record tags", repository.name), lambda: RecordTags(repository))


def _manifest_name(manifest_id: str) -> str:
    return f"{RECORD_TAG_PREFIX}manifest-{manifest_id[:12]}"


def _evidence_prefix(manifest_id: str) -> str:
    return f"{RECORD_TAG_PREFIX}evidence-{manifest_id[:12]}-"


def _result_prefix(manifest_id: str) -> str:
    """Evidence is also tagged 1, 2, 3 and so on. That finds a failure which the tag list does not show yet."""
    return f"{RECORD_TAG_PREFIX}result-{manifest_id[:12]}-"


class RemoteRecords:
    def __init__(self, session: Session, repository: Repository) -> None:
        self._tags = record_tags(session, repository)
        # By manifest id.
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
        """What the registry has beyond `known`."""
        known_ids = {record.id[:12] for record in known}
        records = list(self._unlisted_evidence(manifest_id))
        for name in self._tags.listed(_evidence_prefix(manifest_id), "([0-9a-f]{12})"):
            if name[1] not in known_ids:
                records.append(self._listed_evidence(name[0], name[1]))
        return [record for record in records if record.manifest == manifest_id and record.id[:12] not in known_ids]

    def removed_results(self, manifest_id: str) -> list[str]:
        """Their numbers leave no gaps, so one that is missing was deleted."""
        prefix = _result_prefix(manifest_id)
        names = (f"{prefix}{number}" for number in range(1, self._last_result(manifest_id)))
        return [self._tags.origin(name) for name in names if not self._tags.is_known(name)]

    def _listed_evidence(self, name: str, short_id: str) -> Evidence:
        record = parse_stored(Evidence, self._tags.read(name), self._tags.origin(name))
        if not record.id.startswith(short_id):
            message = f"{self._tags.origin(name)} was altered: its content does not give its name."
            raise Refused("damaged-record", message, "Delete that tag, and push from the machine that ran the test.")
        return record

    def _unlisted_evidence(self, manifest_id: str) -> Iterator[Evidence]:
        # Where a policy refuses these, the tag list is up to date.
        with suppress(Blocked):
            for name in self._next_result_names(manifest_id):
                text = self._tags.find(name)
                if text is None:
                    return
                yield parse_stored(Evidence, text, self._tags.origin(name))

    def _next_result_names(self, manifest_id: str) -> Iterator[str]:
        prefix = _result_prefix(manifest_id)
        return (f"{prefix}{number}" for number in itertools.count(self._last_result(manifest_id) + 1))

    def _last_result(self, manifest_id: str) -> int:
        return max((int(name[1]) for name in self._tags.listed(_result_prefix(manifest_id), r"(\d+)")), default=0)

    def publish(self, manifest: Manifest, evidence: Iterable[Evidence]) -> None:
        tags = self._tags
        # Failures first: a push that is cut short must not leave the passes alone there.
        for record in sorted(evidence, key=lambda record: not record.failures):
            name = _evidence_prefix(manifest.id) + record.id[:12]
            if not tags.is_known(name):
                self._publish_evidence(name, record)
        if not self.has_manifest(manifest.id):
            tags.write(_manifest_name(manifest.id), tags.upload(json.dumps(manifest.stored())))

    def _publish_evidence(self, name: str, record: Evidence) -> None:
        image = self._tags.upload(json.dumps(record.compact()))
        if not self._tags.exists(name):
            self._tags.write(name, image)
        with suppress(Blocked):
            self._number(record.manifest, image)

    def _number(self, manifest_id: str, image: RemoteImage) -> None:
        repository = self._tags.repository
        first = self._next_numbers.get(manifest_id) or self._last_result(manifest_id) + 1
        for number in itertools.count(first):
            name = f"{_result_prefix(manifest_id)}{number}"
            holder = repository.get(name)
            if not holder:
                # Another machine may take the same number at this moment, so it is read back.
                repository.put_permanent(name, image)
                holder = repository.get(name)
            if holder == image:
                # So that the next record does not try all of these numbers again.
                self._next_numbers[manifest_id] = number + 1
                return
