"""What --sign and --key add to promote and rollback."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from envbuild.errors import Refused, Unavailable
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.model.signature import Kind, Signature
from envbuild.model.trust import Keys
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import Repository
from envbuild.releases import copies, exact_image
from envbuild.releases.channel import Channel
from envbuild.releases.signing.registry_signatures import at_named_origin
from envbuild.releases.signing.verifier import Verifier, among
from envbuild.workflows.reading.refs import channel_of
from envbuild.workflows.releasing.pushing import push_manifest
from envbuild.workflows.signing.guard import Guard
from envbuild.workflows.signing.signed_channel import SignedChannel, require_signed_ref
from envbuild.workflows.signing.signer import Signer


def require_signed_image(verifier: Verifier, repository: Repository, manifest: Manifest, digest: str) -> None:
    if not verifier.has_signed_digest(repository, digest, manifest.id):
        raise _unsigned_image(manifest, str(repository.name), f" as {repository.name}@{digest}")


def _unsigned_image(manifest: Manifest, repository: str, where: str = "") -> Refused:
    message = f"The image of {manifest.label} is not signed by a trusted key{where}."
    hint = f"If it is yours, run `envbuild push {manifest.id[:12]} {repository} --sign KEY`."
    return Refused("unsigned-image", message, hint)


class KeyedGuard(Guard):
    def __init__(self, channel: Channel, keys: Keys, *, dry_run: bool) -> None:
        self._session, self._channel, self._keys, self._dry_run = channel.session, channel, keys, dry_run
        self._signer = Signer(self._session, keys) if keys.sign else None
        self._verifier = self._signer.verifier if self._signer else Verifier(keys)
        self._signed = SignedChannel(channel, self._verifier)
        # Read before this command adds to it.
        self._history = self._signed.history
        self._remote = self._signed.remote
        # By manifest id.
        self._digests: dict[str, str] = {}
        self._vouches_for_history = False

    def may_adopt(self) -> bool:
        if self._keys.verify:
            name = self._channel.tagged_reference()
            self._session.progress.warn(f"Someone put {name} under the tag. With --key it is not kept as a way back.")
        return not self._keys.verify

    def _find(self, kind: Kind, manifest_id: str) -> list[Signature]:
        """An environment's signatures hold wherever they are found."""
        at_origin = among(at_named_origin(self._session, manifest_id, self._channel.name))(kind, manifest_id)
        return [*self._signed.find(kind, manifest_id), *at_origin, *self._session.ledger.signatures(kind, manifest_id)]

    def admit(self, ref: str, manifest: Manifest) -> None:
        require_signed_ref(self._session, self._keys, self._verifier, ref, manifest)
        self._admit_image(manifest)
        # Not for any REF that happens to be live: a command that is merely repeated must not vouch for more.
        self._vouches_for_history = self._keys.vouch and channel_of(self._session, ref) is self._channel

    def _admit_image(self, manifest: Manifest) -> None:
        if not self._keys.verify:
            return
        if self._signer and (self._keys.vouch or self._session.ledger.is_made_here(manifest)):
            return
        if not self._verifier.has_signed(self._find, "image", manifest.id):
            repository = self._channel.name.repository if self._remote else "REPOSITORY"
            raise _unsigned_image(manifest, repository)

    def admit_target(self, target: Release) -> None:
        if not self._is_approved(target):
            raise self._signed.refusal(target, self._other_way_back())
        self._admit_image(self._channel.manifest(target.manifest))

    def _is_approved(self, target: Release) -> bool:
        if self._signed.has_approved(target.manifest):
            return True
        if self._keys.vouch:
            self._session.progress.warn(f"Vouching for release {target.number}, which is not signed.")
            return True
        if self._keys.verify:
            return False
        return any(one.action == "promote" and one.manifest == target.manifest for one in self._signed.made_here())

    def _other_way_back(self) -> str:
        earlier = list(self._channel.history().lineage())[1:]
        nearest = next((release for release in earlier if self._history.has(release)), None)
        hint = "If it is yours, go on with --sign KEY --vouch."
        if nearest:
            hint = f"--to {nearest.manifest[:12]} goes to release {nearest.number}, which is signed. {hint}"
        return hint

    def admit_again(self, live: Release) -> None:
        if self._history.has(live) or self._keys.vouch or (self._signer and live in self._signed.made_here()):
            return
        raise self._signed.refusal(live, self._signed.how_to_start)

    def signed_evidence(self, manifest: Manifest) -> set[str]:
        signed = self._verifier.evidence(self._find("evidence", manifest.id))
        if self._signer:
            evidence = self._session.ledger.evidence(manifest.id)
            signed |= {record.id for record in evidence if self._signer.answers_for(record)}
        return signed

    def is_to_be_signed(self, release: Release) -> bool:
        return self._signer is not None and not self._history.has(release)

    def publish(self, manifest: Manifest) -> None:
        if self._dry_run:
            return
        if self._remote:
            self._publish_in(self._remote.repository, manifest)
        elif self._signer:
            # The digest that it will have in a registry, when it is pushed or exported from here.
            digest = self._digests[manifest.id] = exact_image.from_store(self._session, manifest).remote.digest
            known = self._session.ledger.signatures_of_manifest(manifest.id)
            self._signer.sign_environment(manifest, replace(self._channel.name, tag=None, digest=digest), known)

    def _publish_in(self, repository: Repository, manifest: Manifest) -> None:
        pushed = push_manifest(self._session, manifest, repository, self._signer, with_own_signatures=True)
        digest = self._digests[manifest.id] = pushed.pinned.digest or ""
        if not self._signer:
            require_signed_image(self._verifier, repository, manifest, digest)

    def publish_target(self, manifest: Manifest) -> None:
        if not self._remote or self._dry_run:
            self.publish(manifest)
            return
        repository = self._remote.repository
        with suppress(Blocked):
            image, _ = copies.published(repository, manifest)
            if image and self._verifier.has_signed_digest(repository, image.digest, manifest.id):
                self._digests[manifest.id] = image.digest
                return
        self.publish(manifest)

    def sign_again(self, live: Release) -> None:
        if not self._signer or self._dry_run:
            return
        unsigned = self._history.unsigned_before(live.number)
        if self._vouches_for_history and (unsigned or not self._history.has(live)):
            self._vouch_for_history(live)
            self._attach(self._sign(live, []))
        elif not self._history.has(live):
            self._attach(self._sign(live, unsigned))

    def _vouch_for_history(self, live: Release) -> None:
        """A rollback needs the signature of its target's image too."""
        releases = [one for one in self._channel.whole_history().newest_first() if not self._history.has(one)]
        self._session.progress.warn(f"Vouching for {_numbers([one.number for one in releases])} of {self._channel}.")
        for manifest_id in dict.fromkeys(one.manifest for one in releases if one.manifest != live.manifest):
            try:
                manifest = self._channel.manifest(manifest_id)
                self._channel.fetch_evidence(manifest)
                self.publish(manifest)
            except (Refused, Unavailable) as error:
                if error.code != "missing-image":
                    raise
                self._session.progress.warn(f"The image of {manifest_id[:12]} is not signed. {error.message}")

    @contextmanager
    def releasing(self, release: Release) -> Iterator[None]:
        unsigned = self._history.unsigned_before(release.number)
        if since := [number for number in unsigned if number > self._history.newest]:
            what = f"No trusted key has signed {_numbers(since)} of {self._channel}, and this command does not."
            self._session.progress.warn(what)
        if not self._signer:
            self._session.progress.warn("Without --sign this release is unsigned, and `rollout --key` will refuse it.")
        if not self._signer or self._dry_run:
            yield
            return
        # Before the tag moves, so that no reader finds the release without its signature.
        signature = self._sign(release, unsigned)
        yield
        self._attach(signature)

    def _sign(self, release: Release, unsigned: Sequence[int]) -> Signature:
        assert self._signer
        signature = self._signer.sign_release(self._channel.name, self._digests[release.manifest], release, unsigned)
        if self._remote:
            self._remote.add([signature])
        return signature

    def _attach(self, signature: Signature) -> None:
        """The release counts by now, whatever becomes of this."""
        if not (self._remote and signature.claim):
            return
        try:
            self._remote.attach(signature.claim.digest, [signature])
        except (Refused, Unavailable) as error:
            self._session.progress.warn(f"The release is signed, but cosign will not find it. {error.message}")


def _numbers(numbers: Sequence[int]) -> str:
    if len(numbers) == 1:
        return f"release {numbers[0]}"
    return f"{len(numbers)} releases between {min(numbers)} and {max(numbers)}"
