"""Which evidence and releases are trusted, given which of them have a valid signature."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from envbuild.model.document import Sha256
from envbuild.model.evidence import Evidence
from envbuild.model.names import ImageName
from envbuild.model.release import Release


@dataclass(frozen=True)
class Keys:
    """The signing options of a command. A key is a file or a KMS address, as in cosign."""

    sign: str | None = None
    verify: Sequence[str] = ()
    # If True, the signer also signs what came from elsewhere without a signature.
    vouch: bool = False
    # The address of a transparency log.
    log: str | None = None
    password: str | None = field(default=None, repr=False)

    def __bool__(self) -> bool:
        return bool(self.sign or self.verify)


NO_KEYS = Keys()


class _FailuresOnly(Evidence):
    """An unsigned record without its passes. It keeps the whole record's id, so a signed retest can clear it."""

    whole_id: Sha256

    @classmethod
    def of(cls, record: Evidence) -> "_FailuresOnly":
        return cls(
            manifest=record.manifest, time=record.time, host=record.host, checks=record.failures, whole_id=record.id
        )

    @property
    def id(self) -> str:
        return self.whole_id


def trusted_evidence(evidence: Iterable[Evidence], signed: Collection[str] | None) -> list[Evidence]:
    """Return the evidence that counts. Of an unsigned record only the failures count, because they may be true.

    `signed` holds the ids of the signed records. It is None if no key was given, and then everything counts.
    """
    records = []
    for record in evidence:
        if signed is None or record.id in signed:
            records.append(record)
        elif record.failures:
            records.append(_FailuresOnly.of(record))
    return records


def has_passes(record: Evidence) -> bool:
    return any(result.status == "passed" for result in record.checks)


def is_valid_in_channel(signed_for: str, channel: ImageName) -> bool:
    """Tell whether a release that was signed for the channel `signed_for` is valid in `channel`.

    The signer cannot know what a site will call its copy, so in another registry only the tag must be the same.
    """
    if not ImageName.is_valid(signed_for):
        return False
    origin = ImageName.parse(signed_for)
    if origin.registry == channel.registry:
        return origin == channel
    return origin.tag == channel.tag


@dataclass(frozen=True)
class SignedHistory:
    """What the signature of a channel's newest signed release says."""

    # The number of that release. It is 0 if no release is signed.
    newest: int = 0
    # The numbers of the earlier releases that the signature does not cover.
    unsigned: frozenset[int] = frozenset()
    signed_for: str = ""

    def has(self, release: Release) -> bool:
        return release.number <= self.newest and release.number not in self.unsigned

    def unsigned_before(self, number: int) -> list[int]:
        return [earlier for earlier in range(1, number) if earlier > self.newest or earlier in self.unsigned]
