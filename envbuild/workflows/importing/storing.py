"""Copies an export's files into the store, and its records into the home. Every import does this."""

from collections.abc import Sequence

from envbuild.errors import Refused
from envbuild.model.image import Image
from envbuild.places.place import copy
from envbuild.session import Session
from envbuild.workflows.importing.contents import Contents


def store_files(session: Session, contents: Contents, images: Sequence[Image]) -> None:
    """Stores the given images, the bases and the locked files.

    An import also repairs the store, so files that are there already are hashed again.
    """
    file = contents.file
    images_by_id = {image.id: image for image in (*images, *contents.bases)}
    parts: set[str] = set()
    for image in images_by_id.values():
        parts.update(image.parts)

    with session.progress.task("reading the images"):
        # After this, the store counts a damaged part as missing, and so `copy` replaces it.
        session.images.missing_or_damaged(parts, reread=True)
        for image in images_by_id.values():
            try:
                copy(image, [file.place()], session.images)
            except Refused:
                raise file.refusal("a layer in it is not what its record says") from None
        for sha256 in file.bundle.inputs:
            if session.store.is_intact(sha256, reread=True):
                continue
            stored_sha256 = session.store.add(file.blob(sha256).open())
            if stored_sha256 != sha256:
                raise file.refusal("it changed while it was read")


def store_records(session: Session, contents: Contents) -> None:
    ledger = session.ledger
    locked_files = contents.file.bundle.inputs
    with ledger.db.transaction():
        for manifest in contents.manifests:
            ledger.add_received_manifest(manifest)
        ledger.add_received_evidence(contents.evidence)
        ledger.add_signatures(contents.all_signatures)
        if locked_files:
            base_ids = [base.id for base in contents.bases]
            ledger.note_inputs([*locked_files, *base_ids])
