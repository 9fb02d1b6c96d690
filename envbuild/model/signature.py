"""Signatures in the form that cosign keeps them in a registry, and what each one claims.

An image has a "simple signing" payload. Everything else is an in-toto statement about that image, in a DSSE envelope.
"""

import base64
import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from envbuild.model.document import Document, Format, Sha256, digest_of
from envbuild.model.evidence import Evidence
from envbuild.model.names import ImageName
from envbuild.model.release import Release

Kind = Literal["image", "sbom", "evidence", "release"]
# Signatures of these kinds are stored under a manifest's id. A release's signature is stored under the release's id.
KINDS_OF_MANIFEST: tuple[Kind, ...] = ("image", "sbom", "evidence")

SIMPLE_SIGNING = "application/vnd.dev.cosign.simplesigning.v1+json"
ENVELOPE = "application/vnd.dsse.envelope.v1+json"
SBOM_TYPE = "https://cyclonedx.org/bom"
EVIDENCE_TYPE = "urn:envbuild:evidence:v1"
RELEASE_TYPE = "urn:envbuild:release:v1"

_IN_TOTO = "application/vnd.in-toto+json"
_SIGNATURE_KEY = "dev.cosignproject.cosign/signature"
_LOG_ENTRY_KEY = "dev.sigstore.cosign/bundle"
_MANIFEST_KEY = "envbuild.manifest"
_MALFORMED = (ValueError, LookupError, TypeError, RecursionError)


class Claim(Document):
    """What a signature says. It means nothing until the signature has been verified."""

    kind: Kind
    # The id of the manifest or of the release.
    subject: Sha256
    # The image's digest in a registry.
    digest: str
    # The ids of the evidence records that are vouched for.
    evidence: frozenset[Sha256] = frozenset()
    channel: str = ""
    # A release names the release before it by hash, so its signature covers the whole history, except these numbers.
    unsigned: frozenset[int] = frozenset()


class Signature(Document):
    """One layer of cosign's `.sig` or `.att` tag."""

    format: Format = 1
    media_type: str
    content: str
    annotations: dict[str, str] = {}

    @cached_property
    def id(self) -> str:
        return digest_of(self.compact())

    @property
    def is_attestation(self) -> bool:
        return self.media_type != SIMPLE_SIGNING

    def opened(self) -> tuple[bytes, str]:
        """Return the bytes that were signed, and their signature in base64. Both are empty if this is malformed."""
        with suppress(*_MALFORMED):
            if not self.is_attestation:
                return self.content.encode(), self.annotations[_SIGNATURE_KEY]
            envelope = json.loads(self.content)
            return _dsse_encoding(self._statement()), str(envelope["signatures"][0]["sig"])
        return b"", ""

    def _statement(self) -> bytes:
        return base64.b64decode(json.loads(self.content)["payload"])

    @cached_property
    def claim(self) -> Claim | None:
        """What the signature says. None if another tool made the signature, or if it is malformed."""
        with suppress(*_MALFORMED):
            if self.is_attestation:
                return _claim_of(json.loads(self._statement()))
            payload = json.loads(self.content)
            digest = payload["critical"]["image"]["docker-manifest-digest"]
            return Claim(kind="image", subject=payload["optional"][_MANIFEST_KEY], digest=digest)
        return None

    def is_about(self, digest: str) -> bool:
        return self.claim is not None and self.claim.digest == digest

    def is_filed_as(self, kind: Kind, subject: str) -> bool:
        return self.claim is not None and (self.claim.kind, self.claim.subject) == (kind, subject)


def _claim_of(statement: Any) -> Claim | None:
    predicate = statement["predicate"]
    digest = f"sha256:{statement['subject'][0]['digest']['sha256']}"
    if statement["predicateType"] == SBOM_TYPE:
        return Claim(kind="sbom", subject=predicate["metadata"]["component"]["bom-ref"], digest=digest)
    if statement["predicateType"] == EVIDENCE_TYPE:
        new_ids = [digest_of(record) for record in predicate["evidence"]]
        ids = frozenset([*new_ids, *predicate["earlier"]])
        return Claim(kind="evidence", subject=predicate["manifest"], digest=digest, evidence=ids)
    if statement["predicateType"] == RELEASE_TYPE:
        return Claim(
            kind="release",
            subject=digest_of(predicate["release"]),
            digest=digest,
            channel=predicate["channel"],
            unsigned=predicate["unsigned"],
        )
    return None


def _dsse_encoding(statement: bytes) -> bytes:
    """Return the bytes that DSSE signs, which its specification calls the pre-authentication encoding."""
    return f"DSSEv1 {len(_IN_TOTO)} {_IN_TOTO} {len(statement)} ".encode() + statement


@dataclass(frozen=True)
class Payload:
    """A text that is ready to be signed."""

    text: str
    # None for the signature of the image itself.
    predicate_type: str | None = None

    def to_sign(self) -> bytes:
        if self.predicate_type:
            return _dsse_encoding(self.text.encode())
        return self.text.encode()

    def signed(self, signature: str, log_entry: object = None) -> Signature:
        if not self.predicate_type:
            annotations = {_SIGNATURE_KEY: signature}
            if log_entry:
                annotations[_LOG_ENTRY_KEY] = json.dumps(log_entry)
            return Signature(media_type=SIMPLE_SIGNING, content=self.text, annotations=annotations)
        envelope = {
            "payloadType": _IN_TOTO,
            "payload": base64.b64encode(self.text.encode()).decode(),
            "signatures": [{"keyid": "", "sig": signature}],
        }
        annotations = {_SIGNATURE_KEY: "", "predicateType": self.predicate_type}
        return Signature(media_type=ENVELOPE, content=json.dumps(envelope), annotations=annotations)


def is_logged(signature: Signature) -> bool:
    return _LOG_ENTRY_KEY in signature.annotations


def of_image(image: ImageName, manifest_id: str) -> Payload:
    """The payload names the manifest too. Otherwise the image could be given a manifest that requires no checks."""
    critical = {
        "identity": {"docker-reference": image.repository},
        "image": {"docker-manifest-digest": image.digest},
        "type": "cosign container image signature",
    }
    return Payload(json.dumps({"critical": critical, "optional": {_MANIFEST_KEY: manifest_id}}))


def of_sbom(image: ImageName, cyclonedx: str) -> Payload:
    return _statement(image, SBOM_TYPE, json.loads(cyclonedx))


def of_evidence(image: ImageName, manifest_id: str, new: Sequence[Evidence], earlier: Collection[str]) -> Payload:
    """The payload lists the ids of the records signed earlier, so that a reader needs only the last signature."""
    predicate = {"manifest": manifest_id, "evidence": [record.compact() for record in new], "earlier": sorted(earlier)}
    return _statement(image, EVIDENCE_TYPE, predicate)


def of_release(image: ImageName, channel: ImageName, release: Release, unsigned: Collection[int]) -> Payload:
    predicate = {"channel": str(channel), "release": release.compact(), "unsigned": sorted(unsigned)}
    return _statement(image, RELEASE_TYPE, predicate)


def _statement(image: ImageName, predicate_type: str, predicate: object) -> Payload:
    sha256 = (image.digest or "").removeprefix("sha256:")
    subject = {"name": image.repository, "digest": {"sha256": sha256}}
    statement = {
        "_type": "https://in-toto.io/Statement/v0.1",
        "predicateType": predicate_type,
        "subject": [subject],
        "predicate": predicate,
    }
    return Payload(json.dumps(statement), predicate_type)
