"""The steps that `promote` and `rollback` share, up to the move of the channel's tag."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from envbuild.errors import Refused
from envbuild.model import gate
from envbuild.model.difference import Change
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.model.trust import NO_KEYS, Keys
from envbuild.releases import copies
from envbuild.releases.channel import Channel
from envbuild.runners.options import DeviceRequest
from envbuild.session import Session
from envbuild.workflows import proving
from envbuild.workflows.reading.difference import difference, tested_drivers
from envbuild.workflows.reading.refs import look_up
from envbuild.workflows.releasing import hand_moves
from envbuild.workflows.signing.guard import Guard


@dataclass(frozen=True)
class Request:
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
    channel: str
    manifest: Manifest
    previous: Manifest | None
    # None when only the tag was repaired.
    release: Release | None
    changes: list[Change] = field(default_factory=list)


def gone_back_by_hand(channel: Channel, history: History, tagged: str | None) -> Release | None:
    earlier = hand_moves.gone_back_to(channel, history, tagged)
    if earlier:
        message = f"{channel} was put back on release {earlier.number} by hand. That counts as a rollback."
        channel.session.progress.warn(message)
    return earlier


def make_restorable(channel: Channel, manifest: Manifest, request: Request, *, keep: bool) -> None:
    if not request.dry_run:
        channel.ensure_restorable(manifest, keep=keep)
    elif not _is_published(channel, manifest) and not copies.can_restore(channel.session, manifest):
        raise Refused("missing-image", f"The image of {manifest.label} cannot be restored.", "Import an export of it.")


def _is_published(channel: Channel, manifest: Manifest) -> bool:
    if not channel.name.registry:
        return False
    return copies.published(channel.session.repository(channel.name), manifest)[0] is not None


def expected_history(channel: Channel, request: Request) -> History:
    expected = look_up(channel.session, request.expect).id if request.expect else None
    history = channel.history()
    live = history.live
    if expected and expected != (live and live.manifest):
        found = f"release {live.number}, {live.manifest[:12]}" if live else "nothing"
        message = f"{channel} was expected to be {expected[:12]}, and is {found}. Nothing was changed."
        raise Refused("unexpected-release", message, f"Someone else has changed it: see `envbuild history {channel}`.")
    return history


def gate_target(session: Session, manifests: list[Manifest], request: Request) -> gate.Target:
    """Any of the manifests' images will do for asking the host."""
    if request.driver or not manifests[0].run.reader:
        return gate.Target(request.driver, is_series=True)
    device_request = DeviceRequest(request.runtime, request.devices)
    return gate.Target(proving.driver.current_driver(session, manifests, device_request))


def repair_tag(channel: Channel, manifest: Manifest, previous: Manifest | None, request: Request) -> Moved:
    if not request.dry_run:
        channel.repair(manifest)
    return Moved(str(channel), manifest, previous, None)


def move_tag(
    channel: Channel, manifest: Manifest, previous: Manifest | None, release: Release, request: Request, guard: Guard
) -> Moved:
    release = release.approved(request.approver.strip(), tested_drivers(channel.session, manifest, guard).passed)
    changes = difference(channel.session, previous, manifest) if previous else []
    with guard.releasing(release):
        if not request.dry_run:
            channel.move(manifest, release)
    return Moved(str(channel), manifest, previous, release, changes)
