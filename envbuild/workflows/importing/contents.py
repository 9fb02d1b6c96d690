"""Reads what an export holds, after checking that the file is intact and that its records agree with each other."""

import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envbuild.errors import Refused
from envbuild.model.document import parse_stored
from envbuild.model.evidence import Evidence
from envbuild.model.image import Image
from envbuild.model.manifest import Manifest, parse_manifest
from envbuild.model.names import channel_name
from envbuild.model.signature import Signature
from envbuild.places.store import Copy
from envbuild.releases.export_file import ChannelHistory, ExportFile
from envbuild.session import Session


@dataclass(frozen=True)
class Contents:
    file: ExportFile
    manifests: Sequence[Manifest]
    # The environments that the exporting user named, and the live release of each channel.
    asked: Sequence[Manifest]
    # The environments whose image is in the file, except for the layers that --without has left out.
    with_images: Sequence[Manifest]
    bases: Sequence[Image]
    evidence: Sequence[Evidence]
    histories: Sequence[ChannelHistory]
    # By manifest id.
    signatures: dict[str, list[Signature]]

    @property
    def all_signatures(self) -> list[Signature]:
        return list(itertools.chain.from_iterable(self.signatures.values()))

    def manifest(self, manifest_id: str) -> Manifest:
        return next(manifest for manifest in self.manifests if manifest.id == manifest_id)

    def evidence_of(self, manifest: Manifest) -> list[Evidence]:
        return [record for record in self.evidence if record.manifest == manifest.id]


def read_contents(session: Session, file: ExportFile, path: Path) -> Contents:
    with session.progress.task(f"checking {path}", file.size) as advance:
        file.verify(advance)
    bundle = file.bundle
    manifests = [parse_manifest(json.dumps(stored), str(path)) for stored in bundle.manifests]
    _check_manifest_references(file, manifests)
    _check_blob_references(file)
    for history in bundle.channels:
        _check_history(file, history)

    images = {record.content: _read_image(file, record) for record in bundle.copies}
    with_images = [manifest for manifest in manifests if manifest.content.id in images]
    if bundle.published:
        # Manifests that differ only in their checks share an image, which may have been exported for only one of them.
        with_images = [manifest for manifest in with_images if manifest.id in bundle.published]

    live_ids = {history.releases[-1].manifest for history in bundle.channels}
    if not live_ids.issubset(manifest.id for manifest in with_images):
        raise file.refusal("it lacks the live image of its channel")

    asked_ids = live_ids.union(bundle.asked)
    environment_images = {manifest.content.id for manifest in manifests}
    return Contents(
        file=file,
        manifests=manifests,
        asked=[manifest for manifest in manifests if manifest.id in asked_ids],
        with_images=with_images,
        bases=[image for image in images.values() if image.id not in environment_images],
        evidence=bundle.evidence,
        histories=bundle.channels,
        signatures=_read_signatures(file, path),
    )


def _read_image(file: ExportFile, record: Copy) -> Image:
    config_hash = file.bundle.parts.get(record.content, "")
    image = Image.of_config(file.small_blob(config_hash))
    if image and image.id == record.content and image.layers == record.layers:
        return image
    raise file.refusal("an image in it is not what its record says")


def _read_signatures(file: ExportFile, path: Path) -> dict[str, list[Signature]]:
    signatures = {}
    for manifest_id, hashes in file.bundle.signatures.items():
        signatures[manifest_id] = [parse_stored(Signature, file.small_blob(sha256), str(path)) for sha256 in hashes]
    return signatures


def _check_manifest_references(file: ExportFile, manifests: Sequence[Manifest]) -> None:
    bundle = file.bundle
    referenced = {*bundle.asked, *bundle.published, *bundle.signatures}
    referenced.update(record.manifest for record in bundle.evidence)
    for history in bundle.channels:
        referenced.update(release.manifest for release in history.releases)
    if not referenced.issubset(manifest.id for manifest in manifests):
        raise file.refusal("a record in it names a manifest that it lacks")


def _check_blob_references(file: ExportFile) -> None:
    bundle = file.bundle
    missing = set(bundle.inputs) - bundle.blobs.keys()
    # With --without, layers are missing on purpose. `drop_incomplete_images` looks for those at the site.
    if not bundle.without:
        present = {*file.place().parts, *bundle.blobs}
        for record in bundle.copies:
            missing |= set(record.parts) - present
    if missing:
        raise file.refusal("it lacks a layer or a file that it lists")


def _check_history(file: ExportFile, history: ChannelHistory) -> None:
    previous_id = None
    for number, release in enumerate(history.releases, start=1):
        if release.number != number or release.previous != previous_id:
            raise file.refusal("its history is not one straight line")
        previous_id = release.id
    if not history.releases or channel_name(history.name).registry:
        raise file.refusal("its channel has no history, or is in a registry")


def drop_incomplete_images(
    session: Session, contents: Contents, count_missing_layers: Callable[[Manifest], int], destination: str
) -> Contents:
    """Leaves out each image with layers that neither the export nor the destination has, as after --without.

    It is an error if such an image is one that the user asked for.
    """
    complete = []
    for manifest in contents.with_images:
        count = count_missing_layers(manifest)
        if not count:
            complete.append(manifest)
            continue
        problem = f"The export leaves out {count} layers of {manifest.label} that {destination} does not have."
        if manifest in contents.asked:
            needed = ", ".join(manifest_id[:12] for manifest_id in contents.file.bundle.without)
            hint = f"First import the export that holds {needed}, or export again with no --without."
            raise Refused("missing-layers", f"{problem} Nothing was imported.", hint)
        session.progress.warn(f"{problem} A rollback cannot restore that environment.")
    return replace(contents, with_images=complete)
