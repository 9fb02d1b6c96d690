"""Reads and writes signatures in a registry.

cosign's own tags are rewritten with each new signature, so two writers can lose one. Each signature is therefore a
record that is written only once, and is then copied into cosign's tags.
"""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from envbuild.errors import BadInput
from envbuild.model.document import parse_stored
from envbuild.model.names import RECORD_TAG_PREFIX, ImageName
from envbuild.model.signature import KINDS_OF_MANIFEST, Kind, Signature
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import READS_AT_ONCE, Repository
from envbuild.releases.registry_records import record_tags
from envbuild.releases.signing.cosign_tags import CosignTag
from envbuild.session import Session
from envbuild.tasks import in_parallel


def signatures_in(session: Session, repository: Repository) -> "RegistrySignatures":
    return session.once.do(("signatures", repository.name), lambda: RegistrySignatures(session, repository))


def at_named_origin(session: Session, manifest_id: str, other_than: ImageName | None = None) -> list[Signature]:
    """The manifest's signatures in the repository that the user named for it, unless that is `other_than`."""
    name = session.named_origins.get(manifest_id)
    if not name:
        return []
    if other_than and name == other_than.repository:
        return []
    repository = session.repository(ImageName.parse(name))
    return signatures_in(session, repository).of_manifest(manifest_id)


def _prefix(kind: Kind, subject: str) -> str:
    """A record's name is this prefix and a number from 1. Counting up finds records that are not listed yet."""
    return f"{RECORD_TAG_PREFIX}signed-{kind}-{subject[:12]}-"


class RegistrySignatures:
    def __init__(self, session: Session, repository: Repository) -> None:
        self._session = session
        self.repository = repository
        self._tags = record_tags(session, repository)

    def find(self, kind: Kind, subject: str) -> list[Signature]:
        """The signatures, oldest first and not verified. They are read once, and `add` appends to the same list."""
        key = ("signatures", self.repository.name, kind, subject)
        return self._session.once.do(key, lambda: self._read(kind, subject))

    def of_manifest(self, manifest_id: str) -> list[Signature]:
        signatures = []
        for kind in KINDS_OF_MANIFEST:
            signatures += self.find(kind, manifest_id)
        return signatures

    def _listed_numbers(self, prefix: str) -> list[int]:
        return sorted(int(match[1]) for match in self._tags.listed(prefix, r"(\d{1,9})"))

    def _read(self, kind: Kind, subject: str) -> list[Signature]:
        prefix = _prefix(kind, subject)
        signatures = []
        for text in self._all_texts(prefix):
            # Anyone who may push can leave anything here, and that must not stop a rollback.
            with suppress(BadInput):
                signatures.append(parse_stored(Signature, text, prefix))
        return [signature for signature in signatures if signature.is_filed_as(kind, subject)]

    def _all_texts(self, prefix: str) -> Iterator[str]:
        listed = self._listed_numbers(prefix)
        names = [f"{prefix}{number}" for number in listed]
        for texts in in_parallel(self._texts_under, names, READS_AT_ONCE):
            yield from texts
        # The tag list may be out of date.
        for number in itertools.count(max(listed, default=0) + 1):
            texts = self._texts_under(f"{prefix}{number}")
            if not texts:
                return
            yield from texts

    def _texts_under(self, name: str) -> list[str]:
        try:
            return self._tags.find_all(name)
        except (Blocked, KeyError):
            # KeyError means that the tag names an index, which has no configuration to hold a record.
            return []

    def add(self, signatures: Iterable[Signature]) -> None:
        """Writes a record for each of envbuild's signatures that has none yet."""
        for signature in signatures:
            claim = signature.claim
            if not claim:
                continue
            recorded = self.find(claim.kind, claim.subject)
            if not any(other.id == signature.id for other in recorded):
                self._write(_prefix(claim.kind, claim.subject), signature)
                recorded.append(signature)

    def _write(self, prefix: str, signature: Signature) -> None:
        """If two writers take the same number, both records can still be found by their locators."""
        number = max(self._listed_numbers(prefix), default=0) + 1
        while self._tags.exists(f"{prefix}{number}"):
            number += 1
        record = self._tags.upload(json.dumps(signature.compact()))
        self._tags.write(f"{prefix}{number}", record)

    def attach(self, digest: str, signatures: Sequence[Signature]) -> None:
        """Copies the signatures into cosign's tags for the image with that digest."""
        of_image = [signature for signature in signatures if not signature.is_attestation]
        attestations = [signature for signature in signatures if signature.is_attestation]
        with self._session.locks.of(("cosign's tags", self.repository.name, digest)):
            if of_image:
                self._extend(CosignTag(self.repository, digest, attestations=False), of_image)
            if attestations:
                try:
                    self._extend(CosignTag(self.repository, digest, attestations=True), attestations)
                except Blocked as error:
                    # The attestations are still in their records, which is where envbuild reads them.
                    self._session.progress.warn(f"{error.message} envbuild itself can still find them. {error.hint}")

    def _extend(self, tag: CosignTag, signatures: Sequence[Signature]) -> None:
        try:
            tag.extend(signatures)
        except Blocked as error:
            name = f"{self.repository.name}:{tag.name}"
            error.message = f"cosign will not find the signatures that belong in {name}. {error.message}"
            error.hint = "Tags that begin with sha256- have to be readable, and must not be immutable."
            raise

    def publish(self, digest: str, signatures: Sequence[Signature], foreign: Sequence[Signature] = ()) -> None:
        """Records the signatures, and attaches those that are about `digest`, the image's digest in this repository.

        `foreign` are signatures that other tools have made for that digest. They are only attached.
        """
        self.add(signatures)
        about_digest = [signature for signature in signatures if signature.is_about(digest)]
        self.attach(digest, [*about_digest, *foreign])
