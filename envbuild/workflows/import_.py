"""import: merges an export into this home and its engine, or into a registry."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envbuild.errors import Refused
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName, channel_name
from envbuild.model.trust import NO_KEYS, Keys
from envbuild.releases.export_file import Bundle, ChannelHistory, ExportFile
from envbuild.releases.signing.verifier import Verifier
from envbuild.session import Session
from envbuild.workflows.importing.contents import read_contents
from envbuild.workflows.importing.into_home import import_here
from envbuild.workflows.importing.into_registry import channel_in, import_to
from envbuild.workflows.importing.signed import signed_part
from envbuild.workflows.push import Pushed, open_repository


@dataclass(frozen=True)
class Imported:
    manifests: list[Manifest]
    bundle: Bundle
    # Set when a channel's history on the engine has gone another way, and so was left alone.
    error: Refused | None = None
    asked: Sequence[Manifest] = ()
    # By their names here.
    channels: Sequence[ImageName] = ()
    pushed: Sequence[Pushed] = ()


def import_bundle(
    session: Session, path: Path, to: str | None = None, keys: Keys = NO_KEYS, *, with_history: bool = True
) -> Imported:
    repository = None if to is None else open_repository(session, to)
    verifier = Verifier(keys) if keys else None

    def name_here(history: ChannelHistory) -> ImageName:
        return channel_in(repository, history) if repository else channel_name(history.name)

    file = ExportFile(path)
    with session.using_store():
        contents = read_contents(session, file, path)
        if not with_history:
            contents = replace(contents, histories=[])
        if verifier:
            contents = signed_part(session, contents, verifier, name_here)
        channels = [name_here(history) for history in contents.histories]
        imported = Imported(list(contents.manifests), file.bundle, None, contents.asked, channels)
        if repository:
            return replace(imported, pushed=import_to(session, contents, repository, verifier))
        return replace(imported, error=import_here(session, contents))
