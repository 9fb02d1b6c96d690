"""Finds the manifest that a REF names. The REF's form decides where to look.

| Form | Example |
|---|---|
| Manifest file | `out/sdk5.2/manifest.json` |
| Channel, or a rollback target of it | `train:prod`, `train:prod~1` |
| Pushed tag or digest | `registry.example.com/train:sdk5.2-3f2a9c41d07e`, `registry.example.com/train@sha256:...` |
| Cell | `sdk5.2`, `train@sdk5.2` |
| Manifest id, or its first digits | `3f2a9c`, `sha256:3f2a9c` |
"""

import itertools
import re
from contextlib import suppress
from pathlib import Path

from envbuild.documents.text import read_text
from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model.history import History
from envbuild.model.manifest import Manifest, parse_manifest
from envbuild.model.names import ImageName, id_in_tag
from envbuild.model.release import Release
from envbuild.model.typos import closest_name
from envbuild.releases.channel import Channel
from envbuild.releases.channels import in_repository, open_channel
from envbuild.releases.copies import fetch_evidence, fetch_manifest
from envbuild.releases.digests import manifest_at
from envbuild.session import Session

_MAX_MANIFEST_BYTES = 16 << 20
_MAX_CHANNELS_LISTED = 10
_MAX_MANIFESTS_LISTED = 20


def resolve(session: Session, ref: str) -> Manifest:
    """Like `look_up_with_evidence`, but a manifest file is also recorded in the home.

    This is for commands that go on to write evidence or releases, which name the manifest.
    """
    manifest = look_up_with_evidence(session, ref)
    if _is_file(ref):
        return session.ledger.add_manifest(manifest)
    return manifest


def look_up_with_evidence(session: Session, ref: str) -> Manifest:
    """Like `look_up`, but if the REF is in a registry, the evidence there is copied into this home."""
    manifest = look_up(session, ref)
    if name := in_registry(ref, manifest):
        session.named_origins[manifest.id] = name.repository
        fetch_evidence(session, session.repository(name), manifest)
    elif ref == manifest.image and manifest.name in session.ledger.origins(manifest.id):
        # The image's name on this engine is also its pushed tag. That name must work while the registry is down.
        try:
            fetch_evidence(session, session.repository(ImageName.parse(ref)), manifest)
        except Unavailable as error:
            session.progress.warn(f"Results that other machines have pushed are not known. {error.message}")
    return manifest


def look_up(session: Session, ref: str) -> Manifest:
    if _is_file(ref):
        manifest = parse_manifest(read_text(Path(ref), _MAX_MANIFEST_BYTES), ref)
        return session.ledger.manifest(manifest.id) or manifest
    if channel := channel_of(session, ref):
        return channel.manifest(release_at(channel, ref).manifest)
    if _is_image_name(ref):
        return _by_image_name(session, ref)
    matches = _by_cell(session, ref) or _by_id(session, ref)
    if not matches and (closest := _closest_cell(session, ref)):
        raise BadInput("unknown-ref", f"'{ref}' names no manifest.", f"Did you mean {closest}?")
    return _only_match(ref, matches)


def _by_image_name(session: Session, ref: str) -> Manifest:
    name = ImageName.parse(ref)
    if name.digest:
        return manifest_at(session, name)
    manifest_id = id_in_tag(name.tag or "")
    matches = session.ledger.manifests(manifest_id) if manifest_id else []
    is_name_on_engine = any(manifest.image == ref for manifest in matches)
    if manifest_id and name.registry and not is_name_on_engine:
        return fetch_manifest(session, session.repository(name), manifest_id)
    return _only_match(ref, matches)


def _by_cell(session: Session, ref: str) -> list[Manifest]:
    """The latest manifest of `NAME@CELL`. For a bare `CELL`, the latest from each matrix that has such a cell."""
    matrix_name, _, cell = ref.rpartition("@")
    manifests = []
    for manifest_id in session.ledger.latest(matrix_name or None, cell):
        if manifest := session.ledger.manifest(manifest_id):
            manifests.append(manifest)
    return manifests


def _closest_cell(session: Session, ref: str) -> str | None:
    """The NAME@CELL that was probably meant: by a mistyped cell, or by the name of a matrix that has only one cell."""
    rendered = session.ledger.manifests_by_id(session.ledger.latest()).values()
    typed_name, _, typed_cell = ref.rpartition("@")
    if typed_name:
        name = _same_or_closest(typed_name, {manifest.name for manifest in rendered})
        rendered_there = [manifest for manifest in rendered if manifest.name == name]
    else:
        rendered_there = list(rendered)
    cell = _same_or_closest(typed_cell, {manifest.cell for manifest in rendered_there})
    matches = [manifest for manifest in rendered_there if manifest.cell == cell or manifest.name == ref]
    if len(matches) != 1:
        return None
    return f"{matches[0].name}@{matches[0].cell}"


def _by_id(session: Session, ref: str) -> list[Manifest]:
    prefix = ref.removeprefix("sha256:").lower()
    return session.ledger.manifests(prefix) if is_id_prefix(prefix) else []


def _only_match(ref: str, manifests: list[Manifest]) -> Manifest:
    if len(manifests) > 1:
        listed = "\n".join(f"  {manifest.label}" for manifest in manifests[:_MAX_MANIFESTS_LISTED])
        raise BadInput("ambiguous-ref", f"'{ref}' matches several manifests:\n{listed}", "Use NAME@CELL, or an id.")
    if not manifests:
        forms = "an id, a cell, NAME@CELL, a channel, a pushed tag or digest, or a manifest.json"
        raise BadInput("unknown-ref", f"'{ref}' names no manifest.", f"Give {forms}. See `envbuild list`.")
    return manifests[0]


def _is_file(ref: str) -> bool:
    return ref.endswith(".json")


def _is_image_name(ref: str) -> bool:
    """Whether the REF is a channel, a pushed tag or a digest."""
    return ":" in ref and not _is_file(ref) and not ref.startswith("sha256:")


def is_id_prefix(ref: str) -> bool:
    return re.fullmatch("[0-9a-f]+", ref) is not None


def counts_back(ref: str) -> bool:
    """Whether the REF has the form `CHANNEL~N`."""
    return "~" in ref


def in_registry(ref: str, manifest: Manifest) -> ImageName | None:
    """The REF as a name in a registry. None if it is no such name, or is the image's own name on this engine."""
    if not _is_image_name(ref) or ref == manifest.image:
        return None
    without_count, _, _ = ref.partition("~")
    name = ImageName.parse(without_count)
    return name if name.registry else None


def channel_of(session: Session, ref: str) -> Channel | None:
    """The channel, if the REF has the form `CHANNEL` or `CHANNEL~N`."""
    if not _is_image_name(ref):
        return None
    without_count = re.sub(r"~\d{1,9}$", "", ref)
    name = ImageName.parse(without_count)
    if not name.tag or name.digest or id_in_tag(name.tag):
        return None
    return open_channel(session, without_count)


def release_at(channel: Channel, ref: str) -> Release:
    """The live release for `CHANNEL`. For `CHANNEL~N`, the release that N rollbacks would restore."""
    _, _, count = ref.partition("~")
    steps_back = int(count or 0)
    history = channel.history()
    if not history.live:
        raise no_history(channel)
    lineage = list(itertools.islice(history.lineage(), steps_back + 1))
    if len(lineage) <= steps_back:
        message = f"{channel} does not go back to {ref}."
        raise Refused("no-rollback-target", message, f"See `envbuild history {channel}`.")
    return lineage[steps_back]


def last_release_of(manifest: Manifest, history: History) -> Release | None:
    """The newest release that made the environment live."""
    for release in history.newest_first():
        if release.manifest == manifest.id:
            return release
    return None


def no_history(channel: Channel) -> BadInput:
    """The error for a channel with no releases. Its name is probably mistyped."""
    return BadInput("unknown-ref", f"{channel} has no releases.", _no_history_hint(channel))


def _no_history_hint(channel: Channel) -> str:
    others = _other_channels(channel)
    if closest := _closest_channel(channel.name, others):
        return f"Did you mean {closest}?"
    first_release = f"`envbuild promote REF {channel}` makes its first release."
    if not others:
        return first_release
    return f"These channels exist: {', '.join(others[:_MAX_CHANNELS_LISTED])}. {first_release}"


def _other_channels(channel: Channel) -> list[str]:
    """The channels that this home has used, and for a channel in a registry, the others in its repository."""
    session = channel.session
    names = set(session.ledger.channels())
    if channel.name.registry:
        with suppress(BadInput, Refused, Unavailable):
            siblings = in_repository(session, session.repository(channel.name))
            names.update(str(sibling) for sibling in siblings)
    return sorted(names - {str(channel)})


def _closest_channel(typed: ImageName, channels: list[str]) -> str | None:
    """The repository and the tag are compared separately. In a long name, `dev` and `prod` would look alike."""
    names = [ImageName.parse(channel) for channel in channels]
    repository = _same_or_closest(typed.repository, {name.repository for name in names})
    tags = {name.tag for name in names if name.tag and name.repository == repository}
    tag = _same_or_closest(typed.tag or "", tags)
    return f"{repository}:{tag}" if tag else None


def _same_or_closest(typed: str, known: set[str]) -> str | None:
    return typed if typed in known else closest_name(typed, known)
