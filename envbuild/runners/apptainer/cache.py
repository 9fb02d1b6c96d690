"""The cache of SIF files. Each image is converted once, and all its jobs run that file."""

import os
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from envbuild import locks
from envbuild.errors import Refused
from envbuild.model.image import Image
from envbuild.places.blobs import Blob
from envbuild.progress import Progress
from envbuild.runners.apptainer.sif import apptainer_program, write_sif
from envbuild.runners.runner import ImageSource

SHARED_VARIABLE = "ENVBUILD_SHARED"


def shared_folder(home: Path) -> Path:
    """The folder for SIF files and job files. On a cluster, every node must see it under the same path."""
    configured = os.environ.get(SHARED_VARIABLE)
    return Path(configured).expanduser().absolute() if configured else home


def _sif_folder(home: Path) -> Path:
    return shared_folder(home) / "sif"


@dataclass(frozen=True)
class Sif:
    """A SIF file and the image that it was made from. The image has the WORKDIR, which a SIF does not keep."""

    path: Path
    image: Image


class SifCache:
    """A `Place` that can only be written to.

    Converting one image twice gives two different files, so a file is named by its image's id and not by its hash.
    """

    def __init__(self, home: Path, progress: Progress) -> None:
        self._folder = _sif_folder(home)
        self._progress = progress
        self._obtained: dict[str, Sif] = {}

    def obtain(self, source: ImageSource) -> str:
        path = self._path(source.content)
        if not path.exists():
            # Fail before any layer is fetched, if Apptainer is not installed.
            apptainer_program()
            with locks.hold(path.with_suffix(".lock"), "another command to make the SIF", self._progress):
                source.copy_to(self)
        self._obtained[str(path)] = Sif(path, source.content)
        return str(path)

    def discard(self, image_id: str) -> None:
        for path in self._folder.glob(f"{image_id}.*"):
            path.unlink(missing_ok=True)

    def get(self, name: str) -> Sif:
        """`name` is what `obtain` returned."""
        return self._obtained[name]

    def missing(self, image: Image) -> set[str]:
        return set() if self._path(image).exists() else set(image.parts)

    def read(self, image: Image, parts: Collection[str]) -> Mapping[str, Blob]:
        raise Refused(
            "missing-image", "Layers cannot be read back from a SIF file.", "Take the image from another copy."
        )

    def write(self, image: Image, blobs: Mapping[str, Blob]) -> None:
        if blobs:
            write_sif(image, blobs, self._path(image))

    def _path(self, image: Image) -> Path:
        return self._folder / f"{image.id}.sif"


def unneeded_sif_files(home: Path, dropped_images: Collection[str]) -> list[Path]:
    """The files that `gc` may delete: those of the images that it drops, and conversions that never finished.

    Files of unknown images stay, because several homes may share the folder.
    """
    folder = _sif_folder(home)
    dropped = [path for path in folder.glob("*") if path.stem in dropped_images]
    too_old = time.time() - locks.HOURS_OF_WORK
    abandoned = [path for path in folder.glob(".*.partial") if path.stat().st_mtime < too_old]
    return sorted([*dropped, *abandoned])
