"""push, export and import."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild.errors import BadInput, Refused
from envbuild.model.manifest import Manifest, parse_manifest
from envbuild.model.names import ImageName, channel_name
from envbuild.model.release import Release, lineage
from envbuild.places.archive import MOST_INDEX_BYTES, Bundle, BundleFile, write_bundle
from envbuild.places.repository import Repository
from envbuild.places.store import Copy, describes
from envbuild.releases import copies as custody
from envbuild.releases.channels import Channel, EngineChannel
from envbuild.session import Session
from envbuild.workflows.refs import channel_of, resolve
from envbuild.workflows.release import keep_foreign


def push(session: Session, ref: str, repository_name: str) -> tuple[Manifest, ImageName, ImageName]:
    """The manifest, its permanent tag, and its name by digest."""
    name = ImageName.parse(repository_name)
    if name.tag or name.digest:
        hint = f"Give {name.repository}; envbuild chooses the tag. To move a channel, use `envbuild promote`."
        raise BadInput("bad-reference", f"'{repository_name}' is not a bare repository.", hint)
    repository = Repository(name)
    with session.using_store():
        manifest = resolve(session, ref)
        image = custody.publish(session, manifest, repository)
    return manifest, name.tagged(manifest.tag), custody.pinned_name(repository, image)


def export(session: Session, ref: str | None, path: Path, *, evidence_only: bool, inputs: Path | None) -> Bundle:
    with session.using_store():
        manifests = [resolve(session, ref)] if ref else []
        channel = channel_of(session, ref) if ref and "~" not in ref and not evidence_only else None
        releases = channel.releases() if channel else []
        with_images = [] if evidence_only else list(manifests)
        if channel:
            with_images = [
                channel.manifest(one.manifest) for one in itertools.islice(lineage(channel.head(), channel.release), 2)
            ]
            manifests += map(channel.manifest, dict.fromkeys(release.manifest for release in releases))
        copies = [custody.keep_copy(session, manifest) for manifest in with_images]
        files: list[str] = []
        if inputs:
            bases, files = _inputs(session, inputs)
            copies += bases
        unique = {manifest.id: manifest for manifest in manifests}
        bundle = Bundle(
            manifests=[manifest.stored() for manifest in unique.values()],
            evidence=[record for manifest_id in unique for record in session.ledger.evidence(manifest_id)],
            # Where the registry is out of reach, the channel lives on the engine.
            channel=channel and f"{channel.name.path}:{channel.name.tag}",
            releases=releases,
            copies=list({copy.content: copy for copy in copies}.values()),
            blobs={
                sha256: session.store.size(sha256)
                for sha256 in (*(one for copy in copies for one in copy.blobs), *files)
            },
        )
        with session.progress.task(f"writing {path}", sum(bundle.blobs.values())) as advance:
            write_bundle(path, bundle, session.store, advance)
    return bundle


def _inputs(session: Session, matrix: Path) -> tuple[list[Copy], list[str]]:
    """Copies of the bases, and the hashes of the files, that an offline rebuild needs."""
    from envbuild.workflows.locking import LockOptions, lock
    from envbuild.workflows.outcome import overall_error

    _, outcomes = lock(session, matrix, LockOptions(locked=True))
    if error := overall_error([(outcome.cell.name, outcome.error) for outcome in outcomes]):
        raise error
    cells = [outcome.locked for outcome in outcomes if outcome.locked]
    tags = {cell.foundation.base.local_tag for cell in cells}
    bases = [
        custody.keep_content(session, tag, image.content)
        for tag in sorted(tags)
        if (image := session.engine.inspect(tag))
    ]
    return bases, [file.sha256 for cell in cells for file in cell.files]


@dataclass(frozen=True)
class Imported:
    manifests: list[Manifest]
    bundle: Bundle
    # Set when the channel's history here has gone another way, and so was left alone.
    error: Refused | None = None


def import_bundle(session: Session, path: Path) -> Imported:
    file = BundleFile(path)
    bundle, ledger = file.bundle, session.ledger
    with session.using_store():
        with session.progress.task(f"checking {path}", file.size) as advance:
            file.verify(advance)
        manifests = [parse_manifest(json.dumps(stored), str(path)) for stored in bundle.manifests]
        _check_records(file, manifests)
        with session.progress.task(f"reading {path}", file.size) as advance:
            file.unpack(session.store, advance)
        carried = {copy.content for copy in bundle.copies}
        with_images = [manifest for manifest in manifests if manifest.content.id in carried]
        with ledger.db.transaction():
            for manifest in manifests:
                ledger.add_manifest(manifest, latest=manifest in with_images and _is_newest(session, manifest))
            for manifest in with_images:
                ledger.hold(manifest.id)
            ledger.add_evidence(bundle.evidence)
            for copy in bundle.copies:
                session.copies.add(copy)
            if inputs := bundle.blobs.keys() - {sha256 for copy in bundle.copies for sha256 in copy.blobs}:
                ledger.note_inputs([*inputs, *(carried - {manifest.content.id for manifest in manifests})])
        for manifest in with_images:
            custody.ensure_image(session, manifest)
        error = (
            _merge(EngineChannel(session, channel_name(bundle.channel)), bundle.releases) if bundle.channel else None
        )
    return Imported(manifests, bundle, error)


def _is_newest(session: Session, manifest: Manifest) -> bool:
    rendered = map(session.ledger.manifest, session.ledger.latest(manifest.name, manifest.cell))
    return all(other.annotations.created < manifest.annotations.created for other in rendered if other)


def _check_records(file: BundleFile, manifests: Sequence[Manifest]) -> None:
    bundle, ids = file.bundle, {manifest.id for manifest in manifests}
    if any(record.manifest not in ids for record in (*bundle.evidence, *bundle.releases)):  # type: ignore[attr-defined]
        raise file.refusal("a record in it names a manifest that it lacks")
    if any(sha256 not in bundle.blobs for copy in bundle.copies for sha256 in copy.blobs):
        raise file.refusal("an image in it lacks a layer")
    if not all(describes(file.head_of(one.config, MOST_INDEX_BYTES), one.content, one.layers) for one in bundle.copies):
        raise file.refusal("an image in it is not what its record says")
    chain = [None, *(release.id for release in bundle.releases)]
    if any((one.number, one.previous) != (index + 1, chain[index]) for index, one in enumerate(bundle.releases)):
        raise file.refusal("its history is not one straight line")
    if bundle.channel and (not bundle.releases or channel_name(bundle.channel).registry):
        raise file.refusal("its channel has no history, or is in a registry")


def _merge(channel: Channel, releases: Sequence[Release]) -> Refused | None:
    """One history must continue the other."""
    with channel.locked():
        live = channel.head()
        shared = min(live.number, len(releases)) if live else 0
        if shared and channel.release(shared) != releases[shared - 1]:
            hint = f"To take its live environment: `envbuild promote {releases[-1].manifest[:12]} {channel}`."
            message = (
                f"The images and evidence were imported, but {channel} has another history here, and was left alone."
            )
            return Refused("diverged", message, hint)
        manifest = channel.manifest(releases[-1].manifest)
        tagged = channel.tagged()
        if new := releases[shared:]:
            if tagged not in (None, manifest.content.id, live and channel.manifest(live.manifest).content.id):
                keep_foreign(channel)
            channel.secure(manifest, keep=False)
            channel.move(manifest, new)
        elif live == releases[-1] and not tagged:
            channel.point(manifest)
    return None
