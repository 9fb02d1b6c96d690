"""Turns an image into a SIF file, with Apptainer and no engine."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from envbuild import files, locks, tarstream
from envbuild.errors import Unavailable, disk_full
from envbuild.model.image import Image
from envbuild.places.blobs import Blob, Descriptor, decompressed
from envbuild.places.oci_layout import BLOBS, Layout
from envbuild.places.store import Hasher
from envbuild.processes import run_to_end

# Every kernel reads gzip, and its lowest level is by far the quickest to write. Apptainer before 1.4 ignores this.
_DEFAULTS = {"APPTAINER_MKSQUASHFS_ARGS": "-comp gzip -Xcompression-level 1"}
_SETTINGS = ("APPTAINER_MKSQUASHFS_ARGS", "APPTAINER_CONFIGDIR")
# Apptainer reads the scripts in this folder before it starts a command.
_VARIABLES_SCRIPT = ".singularity.d/env/20-envbuild.sh"


def apptainer_program() -> str:
    program = shutil.which("apptainer")
    if not program:
        hint = "Install Apptainer, or load its module."
        raise Unavailable("no-apptainer", "There is no `apptainer` on PATH.", hint)
    return program


def is_variable_name(name: str) -> bool:
    """Apptainer sets variables through a shell, so it can set no others."""
    return bool(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII))


def write_sif(image: Image, blobs: Mapping[str, Blob], path: Path) -> None:
    """The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.absolute().with_name(f".{files.unique()}.partial")
    try:
        # A folder that cannot be written to is found before the work, not after it.
        partial.touch()
        with tempfile.TemporaryDirectory(prefix="envbuild-sif-", dir=os.environ.get("APPTAINER_TMPDIR")) as folder:
            _write_layout(image, blobs, Path(folder, "layout"))
            _build(Path(folder), partial)
        with partial.open("rb") as stream:
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename == str(partial):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def _write_layout(image: Image, blobs: Mapping[str, Blob], folder: Path) -> None:
    (folder / BLOBS).mkdir(parents=True)
    descriptors = {layer: _write_layer(layer, blobs[layer], folder) for layer in dict.fromkeys(image.layers)}

    # Apptainer's own script for ENV quotes some values wrongly, and then drops every variable. So ours replaces it.
    script = Blob.of(b"".join(tarstream.archive({_VARIABLES_SCRIPT: _exports(image.env)})))
    layers = [*image.layers, script.descriptor.sha256]
    without_env = {key: value for key, value in image.config.items() if key != "Env"}
    adapted = Image(platform=image.platform, layers=layers, config=without_env)
    config = Blob.of(adapted.oci_config(["envbuild"] * len(layers)))

    layout = Layout()
    layout.add(script)
    layout.add(config)
    layout.list_image(adapted, descriptors | {layers[-1]: script.descriptor, adapted.id: config.descriptor})
    for member, stream in tarstream.read_files(layout.tar()):
        _write(folder / member.name, files.chunks(stream))


def _exports(env: Mapping[str, str]) -> bytes:
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in env.items() if is_variable_name(name)]
    return "".join(["#!/bin/sh\n", *lines]).encode()


def _write_layer(layer: str, blob: Blob, folder: Path) -> Descriptor:
    """Unlike an engine, Apptainer does not compare a layer with its digest."""
    hint = "Take the image from another copy."
    damaged = Unavailable("bad-load", f"The layer {layer} is damaged.", hint)
    tar = Hasher()
    try:
        _write(folder / BLOBS / layer, tar.passing(decompressed(blob.open(), blob.descriptor.compression)))
    except ValueError:
        raise damaged from None
    if tar.sha256 != layer:
        raise damaged
    return Descriptor(layer, tar.size, "none")


def _write(path: Path, data: Iterable[bytes]) -> None:
    with files.replacing(path, durable=False) as stream:
        stream.writelines(data)


def _build(folder: Path, target: Path) -> None:
    # Others of Apptainer's variables would put the host's files into the image, or make it a folder.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("APPTAINER", "SINGULARITY"))}
    env |= _DEFAULTS | {name: os.environ[name] for name in _SETTINGS if name in os.environ}
    env["APPTAINER_TMPDIR"] = str(folder)
    command = [apptainer_program(), "--quiet", "build", "--force", "--disable-cache", str(target)]
    with (folder / "log").open("wb") as log:
        exit_code = run_to_end([*command, f"oci:{folder / 'layout'}"], env, log, locks.HOURS_OF_WORK)
    if exit_code == 0:
        return
    said = (folder / "log").read_text(errors="replace").strip()[-1000:]
    if re.search("no space left|disk quota exceeded", said, re.IGNORECASE):
        raise disk_full(f"the SIF, in {folder.parent} or {target.parent}")
    hint = "Check that `apptainer build` works here. APPTAINER_TMPDIR names the folder in which it unpacks."
    raise Unavailable("sif-failed", f"Apptainer could not make a SIF: {said}", hint)
