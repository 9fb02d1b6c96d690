"""Manifests, evidence and channel histories in a registry, each record under a permanent tag of its own."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from envbuild.errors import Refused
from envbuild.model.document import digest_of, parse_stored
from envbuild.model.evidence import Evidence
from envbuild.model.manifest import Manifest, parse_manifest
from envbuild.model.names import RECORD_TAG_PREFIX
from envbuild.model.release import Release
from envbuild.places.repository import Repository

_WITHDRAWN = "-withdrawn"


def _read(repository: Repository, tag: str) -> tuple[str, str]:
    text = repository.read_record(tag)
    if text is None:
        hint = "Push it again from a machine that has it, and exempt envbuild-* tags from the registry's clean-up."
        raise Refused("missing-record", f"{repository.name}:{tag} is gone, or is not a record of envbuild's.", hint)
    return text, f"{repository.name}:{tag}"


class RemoteRecords:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository

    @cached_property
    def _tags(self) -> set[str]:
        return set(self._repository.tags())

    def has_manifest(self, manifest_id: str) -> bool:
        return f"{RECORD_TAG_PREFIX}manifest-{manifest_id[:12]}" in self._tags

    def manifest(self, manifest_id: str) -> Manifest:
        text, origin = _read(self._repository, f"{RECORD_TAG_PREFIX}manifest-{manifest_id[:12]}")
        manifest = parse_manifest(text, origin)
        if not manifest.id.startswith(manifest_id):
            raise Refused("missing-record", f"{origin} holds another manifest.", "Push the right one again.")
        return manifest

    def evidence(self, manifest_id: str, known: Iterable[Evidence]) -> list[Evidence]:
        """What the registry has beyond `known`."""
        prefix = f"{RECORD_TAG_PREFIX}evidence-{manifest_id[:12]}-"
        tags = {tag for tag in self._tags if tag.startswith(prefix)} - {prefix + record.id[:12] for record in known}
        records = (parse_stored(Evidence, *_read(self._repository, tag)) for tag in sorted(tags))
        return [record for record in records if record.manifest == manifest_id]

    def publish(self, manifest: Manifest, evidence: Iterable[Evidence]) -> None:
        records = {f"manifest-{manifest.id[:12]}": manifest.stored()}
        records |= {f"evidence-{manifest.id[:12]}-{record.id[:12]}": record.compact() for record in evidence}
        for name, record in records.items():
            if (tag := RECORD_TAG_PREFIX + name) not in self._tags:
                self._repository.write_record(tag, json.dumps(record))
                self._tags.add(tag)


class RemoteHistory:
    """Registries have no compare-and-swap. A writer claims the next number, and goes on only if it sees no rival."""

    def __init__(self, repository: Repository, channel_tag: str) -> None:
        self._repository = repository
        self._prefix = f"{RECORD_TAG_PREFIX}release-{channel_tag[:60]}-{digest_of(channel_tag)[:4]}-"
        self.refresh()

    def refresh(self) -> None:
        tags = set(self._repository.tags())
        self._claims: dict[int, list[str]] = defaultdict(list)
        for tag in sorted(tags):
            claim = re.fullmatch(rf"{re.escape(self._prefix)}(\d+)-[0-9a-f]{{12}}", tag)
            if claim and tag + _WITHDRAWN not in tags:
                self._claims[int(claim[1])].append(tag)

    @property
    def numbers(self) -> list[int]:
        return sorted(self._claims)

    def claims(self, number: int) -> list[Release]:
        return [parse_stored(Release, *_read(self._repository, tag)) for tag in self._claims.get(number, ())]

    def fork(self) -> list[Release]:
        """The rival releases at the first number that has more than one."""
        return next((self.claims(number) for number in self.numbers if len(self._claims[number]) > 1), [])

    def _tag(self, release: Release) -> str:
        return f"{self._prefix}{release.number}-{release.id[:12]}"

    def claim(self, release: Release) -> bool:
        self._repository.write_record(self._tag(release), json.dumps(release.compact()))
        self.refresh()
        return self._claims.get(release.number) == [self._tag(release)] and self.numbers[-1] == release.number

    def withdraw(self, release: Release) -> None:
        """The record stays, since registries may forbid deleting; a second tag says that it never took effect."""
        if claimed := self._repository.get(self._tag(release)):
            self._repository.put(self._tag(release) + _WITHDRAWN, claimed)
        self.refresh()
