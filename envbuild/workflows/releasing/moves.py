"""The steps that `promote` and `rollback` share, up to the move of the channel's tag."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model import gate
from envbuild.model.difference import Change
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.model.trust import NO_KEYS, Keys
from envbuild.releases import copies
from envbuild.releases.channel import Channel
from envbuild.runners.options import DeviceRequest
from envbuild.workflows import proving
from envbuild.workflows.reading.difference import difference, tested_drivers
from envbuild.workflows.reading.refs import look_up
from envbuild.workflows.releasing.gating import Gate
from envbuild.workflows.signing.guard import Guard


@dataclass(frozen=True)
class Request:
    """The flags of `promote` and `rollback`."""

    reason: str = ""
    expect: str | None = None
    driver: str | None = None
    runtime: str | None = None
    devices: str = "all"
    dry_run: bool = False
    despite: Sequence[str] = ()
    approver: str = ""
    keys: Keys = NO_KEYS


@dataclass(frozen=True)
class Moved:
    """What a command did to a channel's tag, or what a dry run would do."""

    channel: str
    manifest: Manifest
    # The environment that the tag named before.
    previous: Manifest | None
    # None if the tag was only put back on the live release.
    release: Release | None
    changes: list[Change] = field(default_factory=list)


def expected_history(channel: Channel, request: Request) -> History:
    """Reads the channel's history. With --expect, it raises unless that environment is live."""
    if not request.expect:
        return channel.history()
    refuse_release_number(channel, request.expect)
    expected = look_up(channel.session, request.expect)
    history = channel.history()
    live = history.live
    if live and live.manifest == expected.id:
        return history
    found = f"release {live.number}, {live.manifest[:12]}" if live else "nothing"
    message = f"{channel} was expected to be {expected.id[:12]}, and is {found}. Nothing was changed."
    raise Refused("unexpected-release", message, f"Someone else has changed it: see `envbuild history {channel}`.")


def refuse_release_number(channel: Channel, ref: str) -> None:
    """`2` looks like release 2, but as a REF it names whichever manifest has an id that begins with 2."""
    if not re.fullmatch("[1-9][0-9]{0,4}", ref):
        return
    release = channel.history().release(int(ref))
    if release:
        message = f"{ref} is the number of a release of {channel}, and a manifest id is needed. Nothing was changed."
        raise BadInput("ambiguous-ref", message, f"The id for release {ref} is {release.manifest[:12]}.")


def manifest_of(channel: Channel, release: Release | None) -> Manifest | None:
    return channel.manifest(release.manifest) if release else None


@dataclass(frozen=True)
class ChannelChange:
    """One command's change to a channel. In a dry run, its steps only check and write nothing to the channel."""

    channel: Channel
    request: Request
    guard: Guard

    def gate_target(self, manifests: list[Manifest]) -> gate.Target:
        """The driver that the first manifest must have passed on: that of --driver, or else the host's.

        The host's driver is read in a container, which may use the image of any of the manifests.
        """
        request = self.request
        can_read_driver = bool(manifests[0].run.reader)
        if request.driver or not can_read_driver:
            return gate.Target(request.driver, is_series=True)
        device_request = DeviceRequest(request.runtime, request.devices)
        return gate.Target(proving.driver.current_driver(self.channel.session, manifests, device_request))

    def gate_for(self, manifest: Manifest, target: gate.Target) -> Gate:
        evidence = self.channel.session.ledger.evidence(manifest.id)
        return Gate(manifest, evidence, target, signed=self.guard.signed_evidence(manifest))

    def ensure_restorable(self, manifest: Manifest, *, make_backup: bool) -> None:
        """Makes sure that the tag can be put on the image. `make_backup` also copies the image into the home."""
        if not self.request.dry_run:
            self.channel.ensure_restorable(manifest, make_backup=make_backup)
        elif not self._could_restore(manifest):
            message = f"The image of {manifest.label} cannot be restored."
            raise Refused("missing-image", message, "Import an export of it.")

    def _could_restore(self, manifest: Manifest) -> bool:
        session = self.channel.session
        if self.channel.name.registry:
            repository = session.repository(self.channel.name)
            if copies.check_published(repository, manifest).image:
                return True
        return copies.can_restore(session, manifest)

    def repair_tag(self, manifest: Manifest, *, previous: Manifest | None) -> Moved:
        """Puts the tag back on the live release. The history does not change."""
        if not self.request.dry_run:
            self.channel.repair(manifest)
        return Moved(str(self.channel), manifest, previous, release=None)

    def move_tag(self, manifest: Manifest, release: Release, *, previous: Manifest | None) -> Moved:
        """Puts the tag on the manifest's image, and adds the release to the history."""
        session = self.channel.session
        drivers = tested_drivers(session, manifest, self.guard)
        release = release.approved(self.request.approver.strip(), drivers.passed)
        changes = self._changes(previous, manifest) if previous else []
        with self.guard.signing(release):
            if not self.request.dry_run:
                self.channel.move(manifest, release)
        return Moved(str(self.channel), manifest, previous, release, changes)

    def _changes(self, previous: Manifest, manifest: Manifest) -> list[Change]:
        # Only the list of tested drivers needs this evidence, so a failure to read it must not stop the move.
        with contextlib.suppress(BadInput, Refused, Unavailable):
            self.channel.fetch_evidence(previous)
        return difference(self.channel.session, previous, manifest)
