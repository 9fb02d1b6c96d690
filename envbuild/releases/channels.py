"""Opens a channel by its name, and lists the channels of a home or of a repository."""

from envbuild.model.names import ImageName, channel_name
from envbuild.places.repository import Repository
from envbuild.releases.channel import Channel
from envbuild.releases.engine_channel import EngineChannel
from envbuild.releases.registry_channel import RegistryChannel
from envbuild.releases.registry_history import channel_tags
from envbuild.releases.registry_records import record_tags
from envbuild.session import Session


def open_channel(session: Session, text: str) -> Channel:
    """The channel of that name, which need not have a release yet. A command opens each channel only once."""
    name = channel_name(text)
    return session.once.do(("channel", name), lambda: _new_channel(session, name))


def _new_channel(session: Session, name: ImageName) -> Channel:
    if name.registry:
        return RegistryChannel(session, name)
    channel = EngineChannel(session, name)
    channel.recover()
    return channel


def on_engines(session: Session) -> list[Channel]:
    """The channels whose history is in this home."""
    ledger = session.ledger
    names = set(ledger.channels())
    # A channel whose first release was interrupted has only an intent.
    names.update(intent.channel for intent in ledger.intents())
    return [open_channel(session, name) for name in sorted(names) if not ImageName.parse(name).registry]


def in_repository(session: Session, repository: Repository) -> list[Channel]:
    """The repository's channels. A channel has no live release if its first release was claimed and not finished."""
    tags = channel_tags(record_tags(session, repository))
    return [open_channel(session, str(repository.name.tagged(tag))) for tag in tags]


def in_registries(session: Session) -> list[str]:
    """The names of the registry channels that this home has released to. Only the registry knows what is live."""
    return [name for name in session.ledger.channels() if ImageName.parse(name).registry]
