"""Makes the signatures of --sign. Evidence that came from elsewhere with no signature is signed only with --vouch."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from envbuild.errors import BadInput, Refused
from envbuild.model import signature as payloads
from envbuild.model.evidence import Evidence
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.model.release import Release
from envbuild.model.signature import Payload, Signature
from envbuild.model.trust import Keys
from envbuild.places.registry import RegistryPlace
from envbuild.places.repository import RemoteImage, Repository
from envbuild.releases import exact_image
from envbuild.releases.signing import cosign
from envbuild.releases.signing.verifier import Verifier, among
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows import formats

# Opening an encrypted key is slow by design, and each run of cosign opens the key.
_COSIGN_RUNS_AT_ONCE = 3


class Signer:
    def __init__(self, session: Session, keys: Keys) -> None:
        self._session = session
        self.keys = keys
        self.verifier = Verifier(keys)

    def may_sign(self, record: Evidence) -> bool:
        """Whether this home ran the test itself, or the user vouches for the record."""
        return self.keys.vouch or not self._session.ledger.is_received(record)

    def sign_environment(self, manifest: Manifest, image: ImageName, existing: Sequence[Signature]) -> list[Signature]:
        """Signs the image, its SBOM and its evidence, except what `existing` has. Returns the new signatures.

        `image` is a name with a digest.
        """
        find_for_digest = among(signature for signature in existing if signature.is_about(image.digest or ""))
        to_sign = []

        image_signatures = find_for_digest("image", manifest.id)
        if self.keys.log:
            # A signature that is not in the transparency log has to be made again.
            image_signatures = [signature for signature in image_signatures if payloads.is_logged(signature)]
        if not any(map(self.verifier.is_own, image_signatures)):
            self._require_correct_layers(manifest, image)
            to_sign.append(payloads.of_image(image, manifest.id))

        if not any(map(self.verifier.is_own, find_for_digest("sbom", manifest.id))):
            to_sign.append(payloads.of_sbom(image, formats.sbom.as_cyclonedx(manifest)))

        # Evidence that is signed for another digest of this image is trusted, but must be signed for this digest too.
        signed_for_digest = self.verifier.evidence(find_for_digest("evidence", manifest.id))
        signed_for_any_digest = self.verifier.evidence(among(existing)("evidence", manifest.id))
        records = self._evidence_to_sign(manifest, signed_for_any_digest)
        new_records = [record for record in records if record.id not in signed_for_digest]
        if new_records:
            earlier_ids = [record.id for record in records if record.id in signed_for_digest]
            to_sign.append(payloads.of_evidence(image, manifest.id, new_records, earlier_ids))

        return self._sign(to_sign, f"signing {manifest.label}")

    def _evidence_to_sign(self, manifest: Manifest, signed_ids: Collection[str]) -> list[Evidence]:
        ledger = self._session.ledger
        evidence = ledger.evidence(manifest.id)
        unverified = [record for record in evidence if record.id not in signed_ids and ledger.is_received(record)]
        if unverified:
            self._warn_of_unverified_evidence(manifest, unverified)
        return [record for record in evidence if record.id in signed_ids or self.may_sign(record)]

    def _warn_of_unverified_evidence(self, manifest: Manifest, records: Sequence[Evidence]) -> None:
        hosts = ", ".join(sorted({record.host.name for record in records}))
        evidence = f"the unsigned evidence of {manifest.label} that came from elsewhere (its records name {hosts})"
        if self.keys.vouch:
            message = f"Vouching for {evidence}."
        else:
            message = f"Not signing {evidence}. Push it with --sign from the home that ran the test, or add --vouch."
        self._session.progress.warn(message)

    def _require_correct_layers(self, manifest: Manifest, image: ImageName) -> None:
        """Someone else may have put an image under the tag that has the right configuration and other layers."""
        if not image.registry:
            return
        repository = self._session.repository(image)
        # The record of what this home sent saves one request. The layers are still checked, because a push may reuse
        # another repository's blobs without reading them.
        remote = RegistryPlace(repository, manifest.tag, self._session.images).as_sent()
        if not remote or remote.digest != image.digest:
            remote = repository.get(image.digest or "")
        if not remote or not self._has_correct_layers(manifest, repository, remote):
            message = f"{image} does not have the layers of {manifest.label}, and was not signed."
            raise Refused("altered-image", message, f"Delete the tag {manifest.tag}, and push it again.")

    def _has_correct_layers(self, manifest: Manifest, repository: Repository, remote: RemoteImage) -> bool:
        """Downloads each blob that this home does not know yet, and remembers the answer."""
        images = self._session.images
        if len(remote.data["layers"]) != len(manifest.layers):
            return False
        for layer, descriptor in exact_image.listed_layers(remote, manifest.content):
            memo_key = ["layer in", descriptor.sha256]
            if images.descriptor(layer) == descriptor or images.store.recall(memo_key) == layer:
                continue
            with self._session.progress.task(f"reading a layer of {manifest.label} before it is signed"):
                if not exact_image.holds_layer(repository.blob(descriptor), layer):
                    return False
            images.store.remember(memo_key, layer)
        return True

    def sign_release(self, channel: ImageName, digest: str, release: Release, unsigned: Collection[int]) -> Signature:
        """`unsigned` holds the numbers of the earlier releases that this signature does not cover."""
        image = replace(channel, tag=None, digest=digest)
        payload = payloads.of_release(image, channel, release, unsigned)
        return self._sign([payload], f"signing release {release.number}")[0]

    def _sign(self, to_sign: Sequence[Payload], title: str) -> list[Signature]:
        if not to_sign:
            return []
        with self._session.progress.task(title):
            signatures = in_parallel(lambda payload: cosign.sign(payload, self.keys), to_sign, _COSIGN_RUNS_AT_ONCE)
        self._session.once.do(("key works", self.keys.sign), lambda: self._require_verifiable(signatures[0]))
        for signature in signatures:
            self.verifier.note_own(signature)
        self._session.ledger.add_signatures(signatures)
        return signatures

    def _require_verifiable(self, signature: Signature) -> None:
        """With a P-384 key, cosign signs one hash and verifies another, so its signatures are never valid."""
        if not self.verifier.is_own(signature):
            message = f"cosign does not verify what it signs with {self.keys.sign}, so nothing was signed."
            raise BadInput("bad-key", message, "Use a P-256 key, as `cosign generate-key-pair` makes, or an RSA key.")
