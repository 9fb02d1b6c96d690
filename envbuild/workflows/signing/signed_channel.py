"""What is signed of one channel, and whether a REF can be believed."""

import itertools
from functools import cached_property

from envbuild.errors import Refused
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.model.signature import Kind, Signature
from envbuild.model.trust import Keys, SignedHistory
from envbuild.releases.channel import Channel
from envbuild.releases.signing.registry_signatures import signatures_in
from envbuild.releases.signing.verifier import Verifier
from envbuild.session import Session
from envbuild.workflows.reading.refs import channel_of, in_registry
from envbuild.workflows.releasing import hand_moves


class SignedChannel:
    """The signatures of a channel in a registry are read there, and those of a channel on an engine in the home."""

    def __init__(self, channel: Channel, verifier: Verifier) -> None:
        self.channel, self.verifier = channel, verifier
        session = channel.session
        self.remote = signatures_in(session, session.repository(channel.name)) if channel.name.registry else None

    def find(self, kind: Kind, subject: str) -> list[Signature]:
        if self.remote:
            return self.remote.find(kind, subject)
        return self.channel.session.ledger.signatures(kind, subject)

    @cached_property
    def history(self) -> SignedHistory:
        return self.verifier.history(self.find, self.channel.name, self.channel.history())

    def release_named(self, ref: str) -> Release:
        """For a REF that is this channel, or counts back from it, and that has been found to lead somewhere."""
        back = int(ref.partition("~")[2] or 0)
        return next(itertools.islice(self.channel.history().lineage(), back, None))

    def has_approved(self, manifest_id: str) -> bool:
        """Some signed release has made it live."""
        if not self.history.newest:
            return False
        releases = self.channel.history().newest_first()
        return any(release.manifest == manifest_id and self.history.has(release) for release in releases)

    def made_here(self) -> list[Release]:
        """The releases that someone chose in this home. One that records a tag moved by hand is nobody's choice."""
        ledger = self.channel.session.ledger
        releases = ledger.releases(str(self.channel))
        return [one for one in releases if one.reason != hand_moves.REASON and not ledger.is_received(one)]

    def refusal(self, release: Release, hint: str) -> Refused:
        message = f"Release {release.number} of {self.channel} is not signed for that channel by a trusted key."
        return Refused("unsigned-release", message, hint)

    def how_to_sign(self, release: Release) -> str:
        """Vouching for the history would also sign whatever a rollback has just undone."""
        if release.action == "rollback" and release == self.channel.history().live:
            return f"If it is yours, run `envbuild rollback {self.channel} --to {release.manifest[:12]} --sign KEY`."
        return self.how_to_start

    @property
    def how_to_start(self) -> str:
        command = f"envbuild promote {self.channel} {self.channel} --sign KEY --vouch"
        return f"Read `envbuild history {self.channel}`. If all of it is yours, run `{command}`."


def require_signed_ref(session: Session, keys: Keys, verifier: Verifier, ref: str, manifest: Manifest) -> None:
    """Whoever may push decides which manifest a channel or a digest leads to. An id or a tag leaves them no choice."""
    if keys.vouch:
        return
    hint = "Name the environment by its id or its tag."
    if channel := channel_of(session, ref):
        signed = SignedChannel(channel, verifier)
        release = signed.release_named(ref)
        if not signed.history.has(release) and not (keys.sign and release in signed.made_here()):
            raise signed.refusal(release, f"{hint} {signed.how_to_start}")
        return
    name = in_registry(ref, manifest)
    if not name or name.tag == manifest.tag or not name.digest or session.ledger.is_made_here(manifest):
        return
    if not verifier.has_signed(signatures_in(session, session.repository(name)).find, "image", manifest.id):
        raise Refused("unsigned-image", f"{name} leads to {manifest.label}, which no trusted key has signed.", hint)
