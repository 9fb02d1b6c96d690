"""export --format sif: one image as a file that Apptainer runs."""

from pathlib import Path

from envbuild.errors import BadInput
from envbuild.model.manifest import Manifest
from envbuild.places.archive import ArchivePlace
from envbuild.releases.copies import StoredImage
from envbuild.runners.apptainer.sif import apptainer_program, write_sif
from envbuild.session import Session
from envbuild.workflows.reading.refs import resolve


def export_sif(session: Session, ref: str, path: Path) -> Manifest:
    if path.is_dir():
        raise BadInput("usage", f"{path} is a folder.", "Give -o the name of a file, such as train.sif.")
    with session.using_store():
        manifest = resolve(session, ref)
        # This raises if Apptainer is not installed, before any time is spent on the image.
        apptainer_program()
        archive = ArchivePlace()
        StoredImage(session, manifest).copy_to(archive)
        with session.progress.task(f"writing {path}"):
            write_sif(manifest.content, archive.parts, path)
    return manifest
