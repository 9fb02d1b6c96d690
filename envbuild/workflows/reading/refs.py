"""Reads a REF by its shape."""

import itertools
import re
from contextlib import suppress
from pathlib import Path

from envbuild.documents.text import read_text
from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model.manifest import Manifest, parse_manifest
from envbuild.model.names import ImageName, id_in_tag
from envbuild.model.typos import closest_name
from envbuild.releases.channel import Channel
from envbuild.releases.channels import in_repository, open_channel
from envbuild.releases.copies import fetch_evidence, fetch_manifest
from envbuild.releases.digests import manifest_at
from envbuild.session import Session

_MOST_BYTES = 16 << 20
_MOST_CHANNELS_NAMED = 10


def resolve(session: Session, ref: str) -> Manifest:
    """A manifest file is put on record, since evidence and releases will name it."""
    manifest = with_evidence(session, ref)
    return session.ledger.add_manifest(manifest) if ref.endswith(".json") else manifest


def with_evidence(session: Session, ref: str) -> Manifest:
    """If the REF is in a registry, the evidence there is brought into this home."""
    manifest = look_up(session, ref)
    if name := in_registry(ref, manifest):
        session.named_origins[manifest.id] = name.repository
        fetch_evidence(session, session.repository(name), manifest)
    elif ref == manifest.image and manifest.name in session.ledger.origins(manifest.id):
        # The image's own name is also its pushed tag. On this engine it has to work with the registry down.
        try:
            fetch_evidence(session, session.repository(ImageName.parse(ref)), manifest)
        except Unavailable as error:
            session.progress.warn(f"Results that other machines have pushed are not known. {error.message}")
    return manifest


def in_registry(ref: str, manifest: Manifest) -> ImageName | None:
    if ":" not in ref or ref.endswith(".json") or ref.startswith("sha256:") or ref == manifest.image:
        return None
    name = ImageName.parse(ref.partition("~")[0])
    return name if name.registry else None


def look_up(session: Session, ref: str) -> Manifest:
    ledger = session.ledger
    if ref.endswith(".json"):
        manifest = parse_manifest(read_text(Path(ref), _MOST_BYTES), ref)
        return ledger.manifest(manifest.id) or manifest
    if channel := channel_of(session, ref):
        return _released(channel, ref)
    if ":" in ref and not ref.startswith("sha256:"):
        name = ImageName.parse(ref)
        if name.digest:
            return manifest_at(session, name)
        manifest_id = id_in_tag(name.tag or "")
        if name.registry and manifest_id and not any(one.image == ref for one in ledger.manifests(manifest_id)):
            return fetch_manifest(session, session.repository(name), manifest_id)
        return _only(ref, ledger.manifests(manifest_id) if manifest_id else [])
    repository, _, cell = ref.rpartition("@")
    rendered = [one for found in ledger.latest(repository or None, cell) if (one := ledger.manifest(found))]
    prefix = ref.removeprefix("sha256:").lower()
    return _only(ref, rendered or (ledger.manifests(prefix) if re.fullmatch("[0-9a-f]+", prefix) else []))


def channel_of(session: Session, ref: str) -> Channel | None:
    """The channel, if the REF is one or counts back from one."""
    text = re.sub(r"~\d{1,9}$", "", ref)
    if ":" not in text or ref.endswith(".json") or ref.startswith("sha256:"):
        return None
    name = ImageName.parse(text)
    return open_channel(session, text) if name.tag and not name.digest and not id_in_tag(name.tag) else None


def _released(channel: Channel, ref: str) -> Manifest:
    back = int(ref.partition("~")[2] or 0)
    history = channel.history()
    if not history.live:
        raise no_history(channel)
    release = next(itertools.islice(history.lineage(), back, None), None)
    if not release:
        raise Refused(
            "no-rollback-target", f"{channel} does not go back to {ref}.", f"See `envbuild history {channel}`."
        )
    return channel.manifest(release.manifest)


def no_history(channel: Channel) -> BadInput:
    return BadInput("unknown-ref", f"{channel} has no releases.", _no_history_hint(channel))


def _no_history_hint(channel: Channel) -> str:
    known = _channels_near(channel)
    if closest := _closest_channel(channel, known):
        return f"Did you mean {closest}?"
    first_release = f"`envbuild promote REF {channel}` makes its first release."
    if not known:
        return first_release
    return f"These channels exist: {', '.join(known[:_MOST_CHANNELS_NAMED])}. {first_release}"


def _channels_near(channel: Channel) -> list[str]:
    """The channels that this home has used, and for a channel in a registry, the others in its repository."""
    session = channel.session
    names = set(session.ledger.channels())
    if channel.name.registry:
        with suppress(BadInput, Refused, Unavailable):
            names.update(map(str, in_repository(session, session.repository(channel.name))))
    return sorted(names - {str(channel)})


def _closest_channel(channel: Channel, known: list[str]) -> str | None:
    """Tag and repository are compared apart. In a long name, `dev` and `prod` would otherwise look alike."""
    names = list(map(ImageName.parse, known))
    typed = channel.name
    repository = closest_name(typed.repository, {name.repository for name in names})
    if any(name.repository == typed.repository for name in names):
        repository = typed.repository
    tags = {name.tag for name in names if name.tag and name.repository == repository}
    tag = typed.tag if typed.tag in tags else closest_name(typed.tag or "", tags)
    return f"{repository}:{tag}" if tag else None


def _only(ref: str, manifests: list[Manifest]) -> Manifest:
    if len(manifests) > 1:
        listed = "\n".join(f"  {manifest.label}" for manifest in manifests[:20])
        raise BadInput("ambiguous-ref", f"'{ref}' matches several manifests:\n{listed}", "Use NAME@CELL, or an id.")
    if not manifests:
        hint = (
            "Give an id, a cell, NAME@CELL, a channel, a pushed tag or digest, or a manifest.json. See `envbuild list`."
        )
        raise BadInput("unknown-ref", f"'{ref}' names no manifest.", hint)
    return manifests[0]
