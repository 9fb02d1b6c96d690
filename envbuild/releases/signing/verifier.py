"""Finds out what the trusted keys have signed.

Running cosign is slow, so the most useful signature is tried first. Unless something was tampered with, one run
answers a question.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from envbuild.errors import Refused
from envbuild.model.history import History
from envbuild.model.names import ImageName
from envbuild.model.release import Release
from envbuild.model.signature import Claim, Kind, Signature
from envbuild.model.trust import Keys, SignedHistory, is_valid_in_channel
from envbuild.places.repository import Repository
from envbuild.releases.signing import cosign
from envbuild.releases.signing.cosign_tags import CosignTag

# Takes a kind and the id of a manifest or a release. Returns those signatures, from wherever the caller keeps them.
Find = Callable[[Kind, str], Iterable[Signature]]
# How many of the releases that a signature calls unsigned are checked again. In a registry, each costs requests.
_MAX_RECHECKED = 20


def among(signatures: Iterable[Signature]) -> Find:
    """A `Find` that searches these signatures."""
    filed: dict[tuple[Kind, str], list[Signature]] = {}
    for signature in signatures:
        if claim := signature.claim:
            filed.setdefault((claim.kind, claim.subject), []).append(signature)
    return lambda kind, subject: filed.get((kind, subject), [])


class Verifier:
    """Trusts the public keys that the user gave, and the signing key if there is one."""

    def __init__(self, keys: Keys) -> None:
        for key in keys.verify:
            cosign.require_public_key(key)
        self._trusted_keys = keys.verify
        self._own_key = cosign.public_key(keys) if keys.sign else None
        # cosign's answers, by the signature's id.
        self._is_valid: dict[str, bool] = {}
        self._is_own: dict[str, bool] = {}

    def note_own(self, signature: Signature) -> None:
        """Marks a signature that this command has just made, so that it need not be verified."""
        self._is_own[signature.id] = True

    def is_own(self, signature: Signature) -> bool:
        """Whether the signing key made the signature."""
        if signature.id not in self._is_own:
            is_own = self._own_key is not None and cosign.verifies(signature, self._own_key, is_pem=True)
            self._is_own[signature.id] = is_own
        return self._is_own[signature.id]

    def is_valid(self, signature: Signature) -> bool:
        """Whether any trusted key made the signature."""
        if signature.id not in self._is_valid:
            is_valid = self.is_own(signature) or any(cosign.verifies(signature, key) for key in self._trusted_keys)
            self._is_valid[signature.id] = is_valid
        return self._is_valid[signature.id]

    def first_valid(self, signatures: Iterable[Signature]) -> Signature | None:
        already_checked_first = sorted(signatures, key=lambda signature: signature.id not in self._is_valid)
        for signature in already_checked_first:
            if self.is_valid(signature):
                return signature
        return None

    def has_signed(self, find: Find, kind: Kind, manifest_id: str) -> bool:
        return self.first_valid(find(kind, manifest_id)) is not None

    def has_signed_digest(self, repository: Repository, digest: str, manifest_id: str) -> bool:
        """Whether the image has a valid signature in the tag where cosign looks for one."""
        find = among(CosignTag(repository, digest, attestations=False).read())
        candidates = [signature for signature in find("image", manifest_id) if signature.is_about(digest)]
        return self.first_valid(candidates) is not None

    def evidence(self, signatures: Iterable[Signature]) -> set[str]:
        """The ids of the evidence records that have a valid signature."""
        signed: set[str] = set()
        # The signature that lists the most records usually lists them all, and then no other has to be verified.
        longest_first = sorted(_with_claims(signatures), key=lambda entry: -len(entry.claim.evidence))
        for claim, signature in longest_first:
            adds_records = not claim.evidence.issubset(signed)
            if adds_records and self.is_valid(signature):
                signed |= claim.evidence
        return signed

    def history(self, find: Find, channel: ImageName, history: History) -> SignedHistory:
        """Which releases are signed. The newest valid signature covers the releases before it, with exceptions."""
        for release in _readable_releases(history):
            if claim := self._valid_claim(release, find, channel):
                unsigned = self._still_unsigned(claim.unsigned, find, channel, history)
                return SignedHistory(newest=release.number, unsigned=unsigned, signed_for=claim.channel)
        return SignedHistory()

    def _valid_claim(self, release: Release, find: Find, channel: ImageName) -> Claim | None:
        """Of the release's valid signatures for this channel, the claim that leaves the fewest releases unsigned."""
        candidates = _with_claims(find("release", release.id))
        for claim, signature in sorted(candidates, key=lambda entry: len(entry.claim.unsigned)):
            if is_valid_in_channel(claim.channel, channel) and self.is_valid(signature):
                return claim
        return None

    def _still_unsigned(
        self, unsigned: frozenset[int], find: Find, channel: ImageName, history: History
    ) -> frozenset[int]:
        """Those of the release numbers that no trusted key has signed.

        A signer lists a release as unsigned if it does not know the key that signed it. This verifier may know the key.
        """
        newest_first = sorted(unsigned, reverse=True)
        # The releases behind damage in the history stay unsigned.
        with suppress(Refused):
            for number in newest_first[:_MAX_RECHECKED]:
                if number not in unsigned:
                    # The signature of a newer release has covered this one.
                    continue
                release = history.release(number)
                if not release:
                    continue
                if claim := self._valid_claim(release, find, channel):
                    covered = {older for older in unsigned if older <= number and older not in claim.unsigned}
                    unsigned -= covered
        return unsigned


def _readable_releases(history: History) -> Iterator[Release]:
    """The releases, newest first, until the history ends or is damaged."""
    with suppress(Refused):
        release = history.live
        while release:
            yield release
            release = history.release(release.number - 1)


class _SignedClaim(NamedTuple):
    claim: Claim
    signature: Signature


def _with_claims(signatures: Iterable[Signature]) -> list[_SignedClaim]:
    """Signatures that other tools have made have no claim, and are left out."""
    return [_SignedClaim(signature.claim, signature) for signature in signatures if signature.claim]
