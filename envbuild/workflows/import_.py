"""import: merges an export into this home and its engine, or into a registry."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envbuild import results
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName, channel_name
from envbuild.model.trust import Keys
from envbuild.releases.channels import open_channel
from envbuild.releases.export_file import ChannelHistory, ExportFile
from envbuild.releases.signing.verifier import Verifier
from envbuild.session import Session
from envbuild.workflows import as_results
from envbuild.workflows.importing.contents import read_contents
from envbuild.workflows.importing.into_home import import_into_home
from envbuild.workflows.importing.into_registry import channel_in, import_into_registry
from envbuild.workflows.importing.signed import keep_only_signed
from envbuild.workflows.reading.records import describe
from envbuild.workflows.reading.result import show_result
from envbuild.workflows.releasing.pushing import Pushed, open_repository


def import_(session: Session, path: Path, to: str | None, keys: Keys, *, with_history: bool) -> results.ImportResult:
    repository = None if to is None else open_repository(session, to)
    verifier = Verifier(keys) if keys else None

    def name_here(history: ChannelHistory) -> ImageName:
        """The name that an exported channel has after the import."""
        return channel_in(repository, history) if repository else channel_name(history.name)

    file = ExportFile(path)
    pushed: list[Pushed] = []
    diverged = None
    with session.using_store():
        contents = read_contents(session, file, path)
        if not with_history:
            contents = replace(contents, histories=[])
        if verifier:
            contents = keep_only_signed(session, contents, verifier, name_here)
        channels = [str(name_here(history)) for history in contents.histories]
        if repository:
            pushed = import_into_registry(session, contents, repository, verifier)
        else:
            diverged = import_into_home(session, contents)

    bundle = file.bundle
    return results.ImportResult(
        manifests=[manifest.id for manifest in contents.manifests],
        asked=[manifest.id for manifest in contents.asked],
        histories=channels,
        channel=channels[0] if channels else None,
        pushed=[results.PushedImage(image.manifest.id, str(image.ref), str(image.pinned)) for image in pushed],
        contents=results.Contents(
            images=len(bundle.copies), locked_files=len(bundle.inputs), evidence=len(bundle.evidence)
        ),
        first=_show_first(session, contents.manifests, channels if repository else []),
        labels=as_results.labels(*contents.asked),
        error=diverged,
    )


def _show_first(
    session: Session, manifests: Sequence[Manifest], registry_channels: Sequence[str]
) -> results.ShowResult | None:
    """What `show` says about the first environment. The result of an import has those fields too."""
    if not manifests:
        return None
    opened = [open_channel(session, name) for name in registry_channels]
    (record,) = describe(session, [manifests[0]], opened)
    return show_result(record)
