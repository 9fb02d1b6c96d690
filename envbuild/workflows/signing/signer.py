"""--sign: signs what this home has made or has verified, and nothing that merely came from a registry."""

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

# Opening an encrypted key is slow by design, and each run of cosign does it.
_RUNS_AT_ONCE = 3


class Signer:
    def __init__(self, session: Session, keys: Keys) -> None:
        self._session, self.keys = session, keys
        self.verifier = Verifier(keys)

    def answers_for(self, record: Evidence) -> bool:
        return self.keys.vouch or not self._session.ledger.is_received(record)

    def sign_environment(self, manifest: Manifest, image: ImageName, known: Sequence[Signature]) -> list[Signature]:
        """The signatures that are not among `known` yet: of the image, which is named by digest, and of its records."""
        find = among(known)
        same_image = among(one for one in known if one.is_about(image.digest or ""))
        due = []
        of_image = [one for one in same_image("image", manifest.id) if payloads.is_logged(one) or not self.keys.log]
        if not any(map(self.verifier.is_own, of_image)):
            self._require_true_layers(manifest, image)
            due.append(payloads.of_image(image, manifest.id))
        if not any(map(self.verifier.is_own, same_image("sbom", manifest.id))):
            due.append(payloads.of_sbom(image, formats.sbom.as_cyclonedx(manifest)))

        attested = self.verifier.evidence(same_image("evidence", manifest.id))
        records = self._evidence_to_sign(manifest, self.verifier.evidence(find("evidence", manifest.id)))
        if new := [record for record in records if record.id not in attested]:
            earlier = [record.id for record in records if record.id in attested]
            due.append(payloads.of_evidence(image, manifest.id, new, earlier))
        return self._sign(due, f"signing {manifest.label}")

    def _evidence_to_sign(self, manifest: Manifest, signed: Collection[str]) -> list[Evidence]:
        ledger, warn = self._session.ledger, self._session.progress.warn
        evidence = ledger.evidence(manifest.id)
        strangers = [record for record in evidence if record.id not in signed and ledger.is_received(record)]
        hosts = ", ".join(sorted({record.host.name for record in strangers}))
        what = f"the unsigned evidence of {manifest.label} that came from elsewhere, said to be from {hosts}"
        if strangers and self.keys.vouch:
            warn(f"Vouching for {what}.")
        elif strangers:
            warn(f"Not signing {what}. Push it with --sign from the home that ran the test, or add --vouch.")
        return [record for record in evidence if record.id in signed or self.answers_for(record)]

    def _require_true_layers(self, manifest: Manifest, image: ImageName) -> None:
        """Someone else may have put the right configuration under the tag, with other layers."""
        if not image.registry:
            return
        repository = self._session.repository(image)
        # What this home has sent may hold another repository's layers, unread. It only saves asking for the manifest.
        sent = RegistryPlace(repository, manifest.tag, self._session.images).as_sent()
        remote = sent if sent and sent.digest == image.digest else repository.get(image.digest or "")
        if not (remote and self._has_true_layers(manifest, repository, remote)):
            message = f"{image} does not have the layers of {manifest.label}, and was not signed."
            raise Refused("altered-image", message, f"Delete the tag {manifest.tag}, and push it again.")

    def _has_true_layers(self, manifest: Manifest, repository: Repository, remote: RemoteImage) -> bool:
        store = self._session.images
        if len(remote.data["layers"]) != len(manifest.layers):
            return False
        for layer, descriptor in exact_image.listed_layers(remote, manifest.content):
            memo = ["layer in", descriptor.sha256]
            if store.descriptor(layer) == descriptor or store.store.recall(memo) == layer:
                continue
            with self._session.progress.task(f"reading a layer of {manifest.label} before it is signed"):
                if not exact_image.holds_layer(repository.blob(descriptor), layer):
                    return False
            store.store.remember(memo, layer)
        return True

    def sign_release(self, channel: ImageName, digest: str, release: Release, unsigned: Collection[int]) -> Signature:
        payload = payloads.of_release(replace(channel, tag=None, digest=digest), channel, release, unsigned)
        return self._sign([payload], f"signing release {release.number}")[0]

    def _sign(self, due: Sequence[Payload], title: str) -> list[Signature]:
        if not due:
            return []
        with self._session.progress.task(title):
            signatures = in_parallel(lambda payload: cosign.sign(payload, self.keys), due, _RUNS_AT_ONCE)
        self._session.once.do(("key works", self.keys.sign), lambda: self._require_verifiable(signatures[0]))
        for signature in signatures:
            self.verifier.note_own(signature)
        self._session.ledger.add_signatures(signatures)
        return signatures

    def _require_verifiable(self, signature: Signature) -> None:
        """With a P-384 key, cosign signs another hash than it verifies."""
        if not self.verifier.is_own(signature):
            message = f"cosign does not verify what it signs with {self.keys.sign}, so nothing was signed."
            raise BadInput("bad-key", message, "Use a P-256 key, as `cosign generate-key-pair` makes, or an RSA key.")
