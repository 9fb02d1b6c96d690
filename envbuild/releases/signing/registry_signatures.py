"""Signatures in a registry. Each is a record that is written once; cosign's own tags, which are not, repeat them."""

import itertools
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress

from envbuild.errors import BadInput
from envbuild.model.document import parse_stored
from envbuild.model.names import RECORD_TAG_PREFIX, ImageName
from envbuild.model.signature import KINDS_OF_MANIFEST, Kind, Signature
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import Repository
from envbuild.releases.registry_records import record_tags
from envbuild.releases.signing.cosign_tags import CosignTag
from envbuild.session import Session
from envbuild.tasks import in_parallel

_READS_AT_ONCE = 8


def signatures_in(session: Session, repository: Repository) -> "RegistrySignatures":
    return session.once.do(("signatures", repository.name), lambda: RegistrySignatures(session, repository))


def at_named_origin(session: Session, manifest_id: str, other_than: ImageName | None = None) -> list[Signature]:
    """Those in the repository that the REF named."""
    name = session.named_origins.get(manifest_id)
    if not name or (other_than and name == other_than.repository):
        return []
    return signatures_in(session, session.repository(ImageName.parse(name))).of_manifest(manifest_id)


def _prefix(kind: Kind, subject: str) -> str:
    """A number follows, from 1, so that the newest is found where the tag list is out of date."""
    return f"{RECORD_TAG_PREFIX}signed-{kind}-{subject[:12]}-"


class RegistrySignatures:
    def __init__(self, session: Session, repository: Repository) -> None:
        self._session, self.repository = session, repository
        self._tags = record_tags(session, repository)

    def find(self, kind: Kind, subject: str) -> list[Signature]:
        """Oldest first, and not verified. The list is this command's own, and grows with what it adds."""
        key = ("signatures", self.repository.name, kind, subject)
        return self._session.once.do(key, lambda: self._read(kind, subject))

    def of_manifest(self, manifest_id: str) -> list[Signature]:
        return [signature for kind in KINDS_OF_MANIFEST for signature in self.find(kind, manifest_id)]

    def _numbers(self, prefix: str) -> list[int]:
        return sorted(int(name[1]) for name in self._tags.listed(prefix, r"(\d{1,9})"))

    def _read(self, kind: Kind, subject: str) -> list[Signature]:
        prefix = _prefix(kind, subject)
        listed = self._numbers(prefix)
        batches = in_parallel(self._texts, [f"{prefix}{number}" for number in listed], _READS_AT_ONCE)
        unlisted = (self._texts(f"{prefix}{number}") for number in itertools.count(max(listed, default=0) + 1))
        batches += itertools.takewhile(bool, unlisted)

        signatures = []
        for text in itertools.chain(*batches):
            # Whoever may push can leave anything here, and that must not stop a rollback.
            with suppress(BadInput):
                signatures.append(parse_stored(Signature, text, prefix))
        return [signature for signature in signatures if signature.is_filed_as(kind, subject)]

    def _texts(self, name: str) -> list[str]:
        # An index has no configuration to hold a record.
        with suppress(Blocked, KeyError):
            return self._tags.find_all(name)
        return []

    def add(self, signatures: Iterable[Signature]) -> None:
        for signature in signatures:
            if not (claim := signature.claim):
                continue
            held = self.find(claim.kind, claim.subject)
            if signature.id not in [one.id for one in held]:
                self._write(_prefix(claim.kind, claim.subject), signature)
                held.append(signature)

    def _write(self, prefix: str, signature: Signature) -> None:
        """Of two writers that take one number, each is still found by its locator."""
        number = max(self._numbers(prefix), default=0) + 1
        while self._tags.exists(f"{prefix}{number}"):
            number += 1
        self._tags.write(f"{prefix}{number}", self._tags.upload(json.dumps(signature.compact())))

    def attach(self, digest: str, signatures: Sequence[Signature]) -> None:
        """Shows them to cosign. An attestation that a policy keeps out is still on record."""
        of_image = [signature for signature in signatures if not signature.is_attestation]
        attestations = [signature for signature in signatures if signature.is_attestation]
        with self._session.locks.of(("cosign's tags", self.repository.name, digest)):
            if of_image:
                self._extend(CosignTag(self.repository, digest, attestations=False), of_image)
            if attestations:
                try:
                    self._extend(CosignTag(self.repository, digest, attestations=True), attestations)
                except Blocked as error:
                    self._session.progress.warn(f"{error.message} envbuild finds them all the same. {error.hint}")

    def _extend(self, tag: CosignTag, signatures: Sequence[Signature]) -> None:
        try:
            tag.extend(signatures)
        except Blocked as error:
            error.message = f"cosign will not find what belongs in {self.repository.name}:{tag.name}. {error.message}"
            error.hint = "Tags that begin with sha256- have to be readable, and must not be immutable."
            raise

    def publish(self, digest: str, signatures: Sequence[Signature], foreign: Sequence[Signature] = ()) -> None:
        """`digest` is that of their image here. `foreign` are what other tools have attached to that digest."""
        self.add(signatures)
        self.attach(digest, [*(signature for signature in signatures if signature.is_about(digest)), *foreign])
