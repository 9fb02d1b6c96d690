"""Finds a channel by its name."""

from envbuild.model.names import ImageName, channel_name
from envbuild.places.repository import Repository
from envbuild.releases.channel import Channel
from envbuild.releases.engine_channel import EngineChannel
from envbuild.releases.registry_channel import RegistryChannel
from envbuild.releases.registry_history import channel_tags
from envbuild.releases.registry_records import record_tags
from envbuild.session import Session


def open_channel(session: Session, text: str) -> Channel:
    name = channel_name(text)
    return session.once.do(("channel", name), lambda: _opened(session, name))


def _opened(session: Session, name: ImageName) -> Channel:
    if name.registry:
        return RegistryChannel(session, name)
    channel = EngineChannel(session, name)
    channel.settle()
    return channel


def on_engines(session: Session) -> list[Channel]:
    """The channels whose history is in this home."""
    ledger = session.ledger
    names = sorted({*ledger.channels(), *(intent.channel for intent in ledger.intents())})
    return [open_channel(session, name) for name in names if not ImageName.parse(name).registry]


def in_repository(session: Session, repository: Repository) -> list[Channel]:
    tags = channel_tags(record_tags(session, repository))
    return [open_channel(session, str(repository.name.tagged(tag))) for tag in tags]


def in_registries(session: Session) -> list[str]:
    """The channels that this home has released to. Only their registries know what is live."""
    return [name for name in session.ledger.channels() if ImageName.parse(name).registry]
