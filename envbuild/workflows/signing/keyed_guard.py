"""What --sign and --key add to `promote` and `rollback`. `Guard` describes each public method."""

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
from envbuild.workflows.signing.requirements import require_signed_image, require_signed_ref, unsigned_image
from envbuild.workflows.signing.signed_channel import SignedChannel
from envbuild.workflows.signing.signer import Signer


class KeyedGuard(Guard):
    def __init__(self, channel: Channel, keys: Keys, *, dry_run: bool) -> None:
        self._session = channel.session
        self._channel = channel
        self._keys = keys
        self._dry_run = dry_run
        self._signer = Signer(self._session, keys) if keys.sign else None
        self._verifier = self._signer.verifier if self._signer else Verifier(keys)
        self._signed_channel = SignedChannel(channel, self._verifier)
        # This is read at once, before the command adds a release.
        self._signed_history = self._signed_channel.history
        # None for a channel on an engine.
        self._registry_signatures = self._signed_channel.registry_signatures
        # The digest of each published image, by manifest id. A release's signature names that digest.
        self._digests: dict[str, str] = {}
        self._vouches_for_history = False

    def may_adopt(self) -> bool:
        if not self._keys.verify:
            return True
        name = self._channel.tagged_reference()
        self._session.progress.warn(f"Someone put {name} under the tag by hand. With --key that image is not kept.")
        return False

    def check_promotion(self, ref: str, manifest: Manifest) -> None:
        require_signed_ref(self._session, self._keys, self._verifier, ref, manifest)
        self._require_trusted_image(manifest)
        # Only `promote CHANNEL CHANNEL --vouch` vouches for the history. Another REF may name the live release too,
        # but then the user is repeating a command, and that must not vouch for more than it did the first time.
        self._vouches_for_history = self._keys.vouch and channel_of(self._session, ref) is self._channel

    def _require_trusted_image(self, manifest: Manifest) -> None:
        if not self._keys.verify or self._may_sign_image(manifest):
            return
        if not self._verifier.has_signed(self._find_anywhere, "image", manifest.id):
            repository = self._channel.name.repository if self._registry_signatures else "REPOSITORY"
            raise unsigned_image(manifest, repository)

    def _may_sign_image(self, manifest: Manifest) -> bool:
        if not self._signer:
            return False
        return self._keys.vouch or self._session.ledger.is_made_here(manifest)

    def _find_anywhere(self, kind: Kind, manifest_id: str) -> list[Signature]:
        """An environment's signatures are valid wherever they are: with the channel, at the REF, or in this home."""
        find_at_origin = among(at_named_origin(self._session, manifest_id, self._channel.name))
        return [
            *self._signed_channel.find(kind, manifest_id),
            *find_at_origin(kind, manifest_id),
            *self._session.ledger.signatures(kind, manifest_id),
        ]

    def check_rollback(self, target: Release) -> None:
        if not self._may_roll_back_to(target):
            raise self._signed_channel.refusal(target, self._hint_for_unsigned_target())
        self._require_trusted_image(self._channel.manifest(target.manifest))

    def _may_roll_back_to(self, target: Release) -> bool:
        if self._signed_channel.has_signed_release_of(target.manifest):
            return True
        if self._keys.vouch:
            self._session.progress.warn(f"Vouching for release {target.number}, which is not signed.")
            return True
        if self._keys.verify:
            return False
        # With only --sign, it is enough that this home once promoted the environment.
        own_releases = self._signed_channel.releases_made_here()
        return any(release.action == "promote" and release.manifest == target.manifest for release in own_releases)

    def _hint_for_unsigned_target(self) -> str:
        hint = "If you trust the unsigned release, add --sign KEY --vouch."
        earlier_releases = list(self._channel.history().lineage())[1:]
        for release in earlier_releases:
            if self._signed_history.has(release):
                return f"--to {release.manifest[:12]} goes to release {release.number}, which is signed. {hint}"
        return hint

    def check_repeated_promotion(self, live: Release) -> None:
        if self._signed_history.has(live) or self._keys.vouch:
            return
        if self._signer and live in self._signed_channel.releases_made_here():
            return
        raise self._signed_channel.refusal(live, self._signed_channel.how_to_sign_history)

    def signed_evidence(self, manifest: Manifest) -> set[str]:
        signed = self._verifier.evidence(self._find_anywhere("evidence", manifest.id))
        if self._signer:
            # What this command is about to sign counts as signed.
            evidence = self._session.ledger.evidence(manifest.id)
            signed |= {record.id for record in evidence if self._signer.may_sign(record)}
        return signed

    def will_sign(self, release: Release) -> bool:
        return self._signer is not None and not self._signed_history.has(release)

    def publish(self, manifest: Manifest) -> None:
        if self._dry_run:
            return
        if self._registry_signatures:
            self._publish_in_registry(self._registry_signatures.repository, manifest)
        elif self._signer:
            self._sign_in_home(self._signer, manifest)

    def _publish_in_registry(self, repository: Repository, manifest: Manifest) -> None:
        pushed = push_manifest(self._session, manifest, repository, self._signer, with_own_signatures=True)
        digest = pushed.pinned.digest or ""
        self._digests[manifest.id] = digest
        if not self._signer:
            require_signed_image(self._verifier, repository, manifest, digest)

    def _sign_in_home(self, signer: Signer, manifest: Manifest) -> None:
        # This is the digest that the image will have in a registry, when it is pushed or exported from this home.
        digest = exact_image.from_store(self._session, manifest).remote.digest
        self._digests[manifest.id] = digest
        existing = self._session.ledger.signatures_of_manifest(manifest.id)
        signer.sign_environment(manifest, replace(self._channel.name, tag=None, digest=digest), existing)

    def publish_for_rollback(self, manifest: Manifest) -> None:
        if self._dry_run:
            return
        if digest := self._signed_digest_in_registry(manifest):
            self._digests[manifest.id] = digest
        else:
            self.publish(manifest)

    def _signed_digest_in_registry(self, manifest: Manifest) -> str | None:
        """The image's digest, if the channel's registry has the whole image with a valid signature."""
        if not self._registry_signatures:
            return None
        repository = self._registry_signatures.repository
        with suppress(Blocked):
            image = copies.check_published(repository, manifest).image
            if image and self._verifier.has_signed_digest(repository, image.digest, manifest.id):
                return image.digest
        return None

    def sign_live_release(self, live: Release) -> None:
        if not self._signer or self._dry_run:
            return
        unsigned_earlier = self._signed_history.unsigned_before(live.number)
        is_live_unsigned = not self._signed_history.has(live)
        if self._vouches_for_history and (unsigned_earlier or is_live_unsigned):
            self._vouch_for_history(live)
            self._attach_for_cosign(self._sign_release(live, unsigned_earlier=[]))
        elif is_live_unsigned:
            self._attach_for_cosign(self._sign_release(live, unsigned_earlier))

    def _vouch_for_history(self, live: Release) -> None:
        """Signs the images of the unsigned releases, because a rollback checks the signature of its target's image."""
        warn = self._session.progress.warn
        releases = self._channel.whole_history().newest_first()
        unsigned = [release for release in releases if not self._signed_history.has(release)]
        numbers = [release.number for release in unsigned]
        warn(f"Vouching for {_describe_releases(numbers)} of {self._channel}.")

        for manifest_id in dict.fromkeys(release.manifest for release in unsigned):
            if manifest_id == live.manifest:
                # `promote` has published this image already.
                continue
            try:
                manifest = self._channel.manifest(manifest_id)
                self._channel.fetch_evidence(manifest)
                self.publish(manifest)
            except (Refused, Unavailable) as error:
                if error.code != "missing-image":
                    raise
                warn(f"The image of {manifest_id[:12]} is not signed. {error.message}")

    @contextmanager
    def signing(self, release: Release) -> Iterator[None]:
        unsigned_earlier = self._signed_history.unsigned_before(release.number)
        self._warn_of_unsigned_releases(unsigned_earlier)
        if not self._signer or self._dry_run:
            yield
            return
        # The release is signed before the tag moves, so that no reader finds it without its signature.
        signature = self._sign_release(release, unsigned_earlier)
        yield
        self._attach_for_cosign(signature)

    def _warn_of_unsigned_releases(self, unsigned_earlier: Sequence[int]) -> None:
        warn = self._session.progress.warn
        since_last_signed = [number for number in unsigned_earlier if number > self._signed_history.newest]
        if since_last_signed:
            releases = _describe_releases(since_last_signed)
            warn(f"No trusted key has signed {releases} of {self._channel}. This command does not change that.")
        if not self._signer:
            warn("Without --sign this release is unsigned, and `rollout --key` will refuse it.")

    def _sign_release(self, release: Release, unsigned_earlier: Sequence[int]) -> Signature:
        """The signature also covers every earlier release whose number is not in `unsigned_earlier`."""
        assert self._signer
        digest = self._digests[release.manifest]
        signature = self._signer.sign_release(self._channel.name, digest, release, unsigned_earlier)
        if self._registry_signatures:
            self._registry_signatures.add([signature])
        return signature

    def _attach_for_cosign(self, signature: Signature) -> None:
        """Copies the signature to the tag that cosign reads. The release is valid even if this fails."""
        if not self._registry_signatures or not signature.claim:
            return
        try:
            self._registry_signatures.attach(signature.claim.digest, [signature])
        except (Refused, Unavailable) as error:
            self._session.progress.warn(f"The release is signed, but cosign will not find it. {error.message}")


def _describe_releases(numbers: Sequence[int]) -> str:
    if len(numbers) == 1:
        return f"release {numbers[0]}"
    return f"{len(numbers)} releases between {min(numbers)} and {max(numbers)}"
