"""The SIF files that jobs run, each made once for an image."""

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
    """On a cluster, every node must see it under the same path."""
    chosen = os.environ.get(SHARED_VARIABLE)
    return Path(chosen).expanduser().absolute() if chosen else home


def _sif_folder(home: Path) -> Path:
    return shared_folder(home) / "sif"


@dataclass(frozen=True)
class Sif:
    """A SIF does not keep an image's WORKDIR, so the image goes along with it."""

    path: Path
    image: Image


class SifCache:
    """A place. Two builds of one image give different files, so a file is named by the image's id."""

    def __init__(self, home: Path, progress: Progress) -> None:
        self._folder, self._progress = _sif_folder(home), progress
        self._obtained: dict[str, Sif] = {}

    def obtain(self, source: ImageSource) -> str:
        path = self._path(source.content)
        if not path.exists():
            apptainer_program()
            with locks.held(path.with_suffix(".lock"), "another command to make the SIF", self._progress):
                source.copy_to(self)
        self._obtained[str(path)] = Sif(path, source.content)
        return str(path)

    def discard(self, image_id: str) -> None:
        for path in self._folder.glob(f"{image_id}.*"):
            path.unlink(missing_ok=True)

    def named(self, name: str) -> Sif:
        """By the name that `obtain` gave."""
        return self._obtained[name]

    def missing(self, image: Image) -> set[str]:
        return set() if self._path(image).exists() else set(image.parts)

    def read(self, image: Image, parts: Collection[str]) -> Mapping[str, Blob]:
        raise Refused("missing-image", "A SIF has no layers to give.", "Take the image from another copy.")

    def write(self, image: Image, blobs: Mapping[str, Blob]) -> None:
        if blobs:
            write_sif(image, blobs, self._path(image))

    def _path(self, image: Image) -> Path:
        return self._folder / f"{image.id}.sif"


def unneeded_sif_files(home: Path, dropped_images: Collection[str]) -> list[Path]:
    """What `gc` may delete, given the ids of the images that it gives up. Other homes' files may be there too."""
    folder = _sif_folder(home)
    dropped = [path for path in folder.glob("*") if path.stem in dropped_images]
    too_old = time.time() - locks.HOURS_OF_WORK
    abandoned = [path for path in folder.glob(".*.partial") if path.stat().st_mtime < too_old]
    return sorted([*dropped, *abandoned])
