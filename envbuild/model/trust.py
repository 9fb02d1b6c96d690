"""What counts, once it is known what is signed."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from envbuild.model.document import Sha256
from envbuild.model.evidence import Evidence
from envbuild.model.names import ImageName
from envbuild.model.release import Release


@dataclass(frozen=True)
class Keys:
    """As cosign takes them: a file, or a KMS address."""

    sign: str | None = None
    verify: Sequence[str] = ()
    # The signer also answers for what came unsigned from elsewhere.
    vouch: bool = False
    # The address of a transparency log.
    log: str | None = None
    password: str | None = None

    def __bool__(self) -> bool:
        return bool(self.sign or self.verify)


NO_KEYS = Keys()


class _FailuresOnly(Evidence):
    """An unsigned record. It keeps its id, by which a signed retest clears it."""

    whole_id: Sha256

    @property
    def id(self) -> str:
        return self.whole_id


def counted(evidence: Iterable[Evidence], signed: Collection[str] | None) -> list[Evidence]:
    """An unsigned record proves nothing and clears nothing. Its failures stand, since they may well be true.

    `signed` are the ids of the signed records, or None if no key was given.
    """
    records = []
    for record in evidence:
        if signed is None or record.id in signed:
            records.append(record)
        elif failures := record.failures:
            records.append(
                _FailuresOnly(
                    manifest=record.manifest, time=record.time, host=record.host, checks=failures, whole_id=record.id
                )
            )
    return records


def has_passes(record: Evidence) -> bool:
    return any(result.status == "passed" for result in record.checks)


def holds_for(signed_for: str, channel: ImageName) -> bool:
    """Whether a release that was signed for one channel is good in another.

    A site's copy has a name that the signer could not know, so in another registry only the tag has to agree.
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

    # That release's number, or 0.
    newest: int = 0
    unsigned: frozenset[int] = frozenset()
    signed_for: str = ""

    def has(self, release: Release) -> bool:
        return release.number <= self.newest and release.number not in self.unsigned

    def unsigned_before(self, number: int) -> list[int]:
        return [one for one in range(1, number) if one > self.newest or one in self.unsigned]
