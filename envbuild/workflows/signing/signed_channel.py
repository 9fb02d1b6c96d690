"""Says which releases of one channel are signed, and how to sign the others."""

from functools import cached_property

from envbuild.errors import Refused
from envbuild.model.release import Release
from envbuild.model.signature import Kind, Signature
from envbuild.model.trust import SignedHistory
from envbuild.releases.channel import Channel
from envbuild.releases.signing.registry_signatures import signatures_in
from envbuild.releases.signing.verifier import Verifier
from envbuild.workflows.releasing import hand_moves


class SignedChannel:
    """A channel in a registry has its signatures in that registry. A channel on an engine has them in the home."""

    def __init__(self, channel: Channel, verifier: Verifier) -> None:
        self.channel = channel
        self.verifier = verifier
        self.registry_signatures = None
        if channel.name.registry:
            self.registry_signatures = signatures_in(channel.session, channel.session.repository(channel.name))

    def find(self, kind: Kind, subject: str) -> list[Signature]:
        if self.registry_signatures:
            return self.registry_signatures.find(kind, subject)
        return self.channel.session.ledger.signatures(kind, subject)

    @cached_property
    def history(self) -> SignedHistory:
        return self.verifier.history(self.find, self.channel.name, self.channel.history())

    def has_signed_release_of(self, manifest_id: str) -> bool:
        """Whether any signed release has made the environment live."""
        if not self.history.newest:
            # Nothing is signed, so the history need not be read.
            return False
        releases = self.channel.history().newest_first()
        return any(release.manifest == manifest_id and self.history.has(release) for release in releases)

    def releases_made_here(self) -> list[Release]:
        """The releases that a user of this home chose to make."""
        ledger = self.channel.session.ledger
        releases = []
        for release in ledger.releases(str(self.channel)):
            records_a_move_by_hand = release.reason == hand_moves.REASON
            if not records_a_move_by_hand and not ledger.is_received(release):
                releases.append(release)
        return releases

    def refusal(self, release: Release, hint: str) -> Refused:
        message = f"Release {release.number} of {self.channel} is not signed for that channel by a trusted key."
        return Refused("unsigned-release", message, hint)

    def how_to_sign(self, release: Release) -> str:
        if release.action == "rollback" and release == self.channel.history().live:
            # Signing the whole history would also sign the release that this rollback has just undone.
            command = f"envbuild rollback {self.channel} --to {release.manifest[:12]} --sign KEY"
            return f"If you trust the release, run `{command}`."
        return self.how_to_sign_history

    @property
    def how_to_sign_history(self) -> str:
        command = f"envbuild promote {self.channel} {self.channel} --sign KEY --vouch"
        return f"Read `envbuild history {self.channel}`. If you trust every release, run `{command}`."
