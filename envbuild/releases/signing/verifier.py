"""What the trusted keys have signed. Each answer takes one run of cosign where nobody has tampered."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from envbuild.errors import Refused
from envbuild.model.history import History
from envbuild.model.names import ImageName
from envbuild.model.release import Release
from envbuild.model.signature import Claim, Kind, Signature
from envbuild.model.trust import Keys, SignedHistory, holds_for
from envbuild.places.repository import Repository
from envbuild.releases.signing import cosign
from envbuild.releases.signing.cosign_tags import CosignTag

# Gives the signatures of one kind about a manifest or a release, from wherever the caller keeps them.
Find = Callable[[Kind, str], Iterable[Signature]]
# Of the releases that a signature calls unsigned. In a registry, each costs requests.
_MOST_LOOKED_AT = 20


def among(signatures: Iterable[Signature]) -> Find:
    filed: dict[tuple[Kind, str], list[Signature]] = {}
    for signature in signatures:
        if claim := signature.claim:
            filed.setdefault((claim.kind, claim.subject), []).append(signature)
    return lambda kind, subject: filed.get((kind, subject), [])


class Verifier:
    """It trusts the public keys that were given, and the signer's own."""

    def __init__(self, keys: Keys) -> None:
        for key in keys.verify:
            cosign.require_public_key(key)
        self._given = keys.verify
        self._own = cosign.public_key(keys) if keys.sign else None
        # By the signature's id.
        self._verdicts: dict[str, bool] = {}
        self._own_verdicts: dict[str, bool] = {}

    def note_own(self, signature: Signature) -> None:
        self._own_verdicts[signature.id] = True

    def is_own(self, signature: Signature) -> bool:
        if signature.id not in self._own_verdicts:
            is_own = self._own is not None and cosign.verifies(signature, self._own, is_pem=True)
            self._own_verdicts[signature.id] = is_own
        return self._own_verdicts[signature.id]

    def is_valid(self, signature: Signature) -> bool:
        if signature.id not in self._verdicts:
            is_valid = self.is_own(signature) or any(cosign.verifies(signature, key) for key in self._given)
            self._verdicts[signature.id] = is_valid
        return self._verdicts[signature.id]

    def first_valid(self, signatures: Iterable[Signature]) -> Signature | None:
        known_first = sorted(signatures, key=lambda signature: signature.id not in self._verdicts)
        return next(filter(self.is_valid, known_first), None)

    def has_signed(self, find: Find, kind: Kind, manifest_id: str) -> bool:
        return self.first_valid(find(kind, manifest_id)) is not None

    def has_signed_digest(self, repository: Repository, digest: str, manifest_id: str) -> bool:
        """As cosign would find it."""
        attached = among(CosignTag(repository, digest, attestations=False).read())("image", manifest_id)
        return self.first_valid(one for one in attached if one.is_about(digest)) is not None

    def evidence(self, signatures: Iterable[Signature]) -> set[str]:
        """The ids of the signed records. The signature that lists most comes first, and mostly lists all."""
        signed: set[str] = set()
        for claim, signature in sorted(_with_claims(signatures), key=lambda pair: -len(pair[0].evidence)):
            if not claim.evidence <= signed and self.is_valid(signature):
                signed |= claim.evidence
        return signed

    def history(self, find: Find, channel: ImageName, history: History) -> SignedHistory:
        for release in _back_to_any_gap(history):
            if claim := self._claim_on(release, find, channel):
                unsigned = self._still_unsigned(claim.unsigned, find, channel, history)
                return SignedHistory(release.number, unsigned, claim.channel)
        return SignedHistory()

    def _claim_on(self, release: Release, find: Find, channel: ImageName) -> Claim | None:
        candidates = _with_claims(find("release", release.id))
        for claim, signature in sorted(candidates, key=lambda pair: len(pair[0].unsigned)):
            if holds_for(claim.channel, channel) and self.is_valid(signature):
                return claim
        return None

    def _still_unsigned(
        self, unsigned: frozenset[int], find: Find, channel: ImageName, history: History
    ) -> frozenset[int]:
        """A signer calls unsigned what another key has signed, unless it was given that key too."""
        with suppress(Refused):
            for number in sorted(unsigned, reverse=True)[:_MOST_LOOKED_AT]:
                release = history.release(number) if number in unsigned else None
                if release and (claim := self._claim_on(release, find, channel)):
                    unsigned = frozenset(one for one in unsigned if one > number or one in claim.unsigned)
        return unsigned


def _back_to_any_gap(history: History) -> Iterator[Release]:
    with suppress(Refused):
        release = history.live
        while release:
            yield release
            release = history.release(release.number - 1)


def _with_claims(signatures: Iterable[Signature]) -> list[tuple[Claim, Signature]]:
    return [(signature.claim, signature) for signature in signatures if signature.claim]
