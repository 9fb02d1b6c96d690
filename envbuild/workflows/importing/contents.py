"""What an export holds, once the file is known to be whole and to agree with itself."""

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
    asked: Sequence[Manifest]
    # Those whose image is in the file, but for the layers that --without has left out.
    with_images: Sequence[Manifest]
    bases: Sequence[Image]
    evidence: Sequence[Evidence]
    histories: Sequence[ChannelHistory]
    # By manifest id.
    signatures: dict[str, list[Signature]]

    @property
    def all_signatures(self) -> list[Signature]:
        return [signature for signatures in self.signatures.values() for signature in signatures]

    def manifest(self, manifest_id: str) -> Manifest:
        return next(manifest for manifest in self.manifests if manifest.id == manifest_id)


def read_contents(session: Session, file: ExportFile, path: Path) -> Contents:
    with session.progress.task(f"checking {path}", file.size) as advance:
        file.verify(advance)
    bundle = file.bundle
    manifests = [parse_manifest(json.dumps(stored), str(path)) for stored in bundle.manifests]
    _check_records(file, manifests)
    images = {record.content: _image_of(file, record) for record in bundle.copies}
    environments = {manifest.content.id for manifest in manifests}
    carried = [manifest for manifest in manifests if manifest.content.id in images]
    live = [history.releases[-1].manifest for history in bundle.channels]
    if bundle.published:
        # Manifests that differ only in their checks share an image, which may have been carried for one of them.
        carried = [manifest for manifest in carried if manifest.id in bundle.published]
    if not set(live) <= {manifest.id for manifest in carried}:
        raise file.refusal("it lacks the live image of its channel")
    return Contents(
        file=file,
        manifests=manifests,
        asked=[manifest for manifest in manifests if manifest.id in (*bundle.asked, *live)],
        with_images=carried,
        bases=[image for image in images.values() if image.id not in environments],
        evidence=bundle.evidence,
        histories=bundle.channels,
        signatures={
            manifest_id: [parse_stored(Signature, file.small_blob(sha256), str(path)) for sha256 in hashes]
            for manifest_id, hashes in bundle.signatures.items()
        },
    )


def _image_of(file: ExportFile, record: Copy) -> Image:
    image = Image.of_config(file.small_blob(file.bundle.parts.get(record.content, "")))
    if image and (image.id, image.layers) == (record.content, record.layers):
        return image
    raise file.refusal("an image in it is not what its record says")


def _check_records(file: ExportFile, manifests: Sequence[Manifest]) -> None:
    bundle = file.bundle
    named = {record.manifest for record in bundle.evidence} | {*bundle.asked, *bundle.published, *bundle.signatures}
    named |= {release.manifest for history in bundle.channels for release in history.releases}
    if not named <= {manifest.id for manifest in manifests}:
        raise file.refusal("a record in it names a manifest that it lacks")
    held = {*file.place().parts, *bundle.blobs}
    parts = [] if bundle.without else [part for record in bundle.copies for part in record.parts]
    if not held.issuperset(parts) or not bundle.blobs.keys() >= set(bundle.inputs):
        raise file.refusal("it lacks a layer or a file that it lists")
    for history in bundle.channels:
        chain = [None, *(release.id for release in history.releases)]
        if any((one.number, one.previous) != (index + 1, chain[index]) for index, one in enumerate(history.releases)):
            raise file.refusal("its history is not one straight line")
        if not history.releases or channel_name(history.name).registry:
            raise file.refusal("its channel has no history, or is in a registry")


def without_incomplete(
    session: Session, contents: Contents, lacking: Callable[[Manifest], int], where: str
) -> Contents:
    """For an export that counts on layers being at the site. `lacking` says how many of an image's are not."""
    complete = []
    for manifest in contents.with_images:
        count = lacking(manifest)
        trouble = f"The export leaves out {count} layers of {manifest.label} that {where} does not have."
        if not count:
            complete.append(manifest)
        elif manifest in contents.asked:
            counted_on = ", ".join(manifest_id[:12] for manifest_id in contents.file.bundle.without)
            hint = f"First import the export that holds {counted_on}, or export again with no --without."
            raise Refused("missing-layers", f"{trouble} Nothing was imported.", hint)
        else:
            session.progress.warn(f"{trouble} No rollback can reach it.")
    return replace(contents, with_images=complete)
