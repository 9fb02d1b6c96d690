"""Reads a channel's releases, for the commands that do not change the channel."""

from dataclasses import dataclass

from envbuild.errors import BadInput, Refused
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.releases.channel import Channel
from envbuild.workflows.reading.refs import no_history


@dataclass(frozen=True)
class ChannelReleases:
    # Oldest first. If the history is damaged, these are only the releases after the damage.
    releases: list[Release]
    # By id. A manifest whose record is lost is absent.
    manifests: dict[str, Manifest]
    damage: Refused | None


def read_history(channel: Channel) -> ChannelReleases:
    history = channel.whole_history()
    if not history.live:
        raise no_history(channel)
    newest_first = []
    damage = None
    try:
        for release in history.newest_first():
            newest_first.append(release)
    except Refused as error:
        damage = error
    manifests = channel.known_manifests({release.manifest for release in newest_first})
    return ChannelReleases(list(reversed(newest_first)), manifests, damage)


def live_release(channel: Channel) -> Release:
    """It is an error if the channel has no release."""
    live = channel.history().live
    if not live:
        raise no_history(channel)
    return live


def require_registry(channel: Channel) -> None:
    """Refuses a channel on an engine, whose images a cluster cannot pull."""
    if not channel.name.registry:
        message = f"A cluster pulls its images from a registry, and {channel} is a channel on this engine."
        raise BadInput("no-registry-host", message, f"Promote to a channel such as registry.example.com/{channel}.")
