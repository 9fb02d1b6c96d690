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
_DEFAULT_VARIABLES = {"APPTAINER_MKSQUASHFS_ARGS": "-comp gzip -Xcompression-level 1"}
# The user's other APPTAINER variables could put the host's files into the image, or make the image a folder.
_ALLOWED_VARIABLES = ("APPTAINER_MKSQUASHFS_ARGS", "APPTAINER_CONFIGDIR")
# Apptainer reads the scripts in this folder before it starts a command.
_VARIABLES_SCRIPT = ".singularity.d/env/20-envbuild.sh"


def apptainer_program() -> str:
    program = shutil.which("apptainer")
    if not program:
        hint = "Install Apptainer, or load its module."
        raise Unavailable("no-apptainer", "There is no `apptainer` on PATH.", hint)
    return program


def is_variable_name(name: str) -> bool:
    """Apptainer sets variables through a shell, so it can set only those whose names a shell accepts."""
    return bool(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII))


def write_sif(image: Image, blobs: Mapping[str, Blob], path: Path) -> None:
    """Convert an image. The file at `path` appears only when it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.absolute().with_name(f".{files.unique()}.partial")
    try:
        # If the folder is not writable, fail before the slow conversion.
        partial.touch()
        with tempfile.TemporaryDirectory(prefix="envbuild-sif-", dir=os.environ.get("APPTAINER_TMPDIR")) as folder:
            _write_layout(image, blobs, Path(folder, "layout"))
            _build(Path(folder), partial)
        with partial.open("rb") as stream:
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        # The message should name the user's file, and not the temporary one.
        if error.filename == str(partial):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def _write_layout(image: Image, blobs: Mapping[str, Blob], folder: Path) -> None:
    """Write the image as an OCI layout, which `apptainer build` can read."""
    (folder / BLOBS).mkdir(parents=True)
    descriptors = {layer: _write_layer(layer, blobs[layer], folder) for layer in dict.fromkeys(image.layers)}

    # The script that Apptainer writes for ENV quotes some values wrongly, and then sets no variable at all.
    # So ENV is taken out of the configuration, and one more layer holds a script of our own.
    script_tar = tarstream.archive({_VARIABLES_SCRIPT: _export_script(image.env)})
    script_layer = Blob.of(b"".join(script_tar))
    layers = [*image.layers, script_layer.descriptor.sha256]
    without_env = {key: value for key, value in image.config.items() if key != "Env"}
    adapted = Image(platform=image.platform, layers=layers, config=without_env)
    config = Blob.of(adapted.oci_config(["envbuild"] * len(layers)))

    descriptors[script_layer.descriptor.sha256] = script_layer.descriptor
    descriptors[adapted.id] = config.descriptor

    layout = Layout()
    layout.add(script_layer)
    layout.add(config)
    layout.list_image(adapted, descriptors)
    for member, stream in tarstream.read_files(layout.tar()):
        _write(folder / member.name, files.chunks(stream))


def _export_script(env: Mapping[str, str]) -> bytes:
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in env.items() if is_variable_name(name)]
    return "".join(["#!/bin/sh\n", *lines]).encode()


def _write_layer(layer: str, blob: Blob, folder: Path) -> Descriptor:
    """Write a layer uncompressed, and check its digest. Unlike an engine, Apptainer does not check that."""
    hint = "Take the image from another copy."
    damaged = Unavailable("bad-load", f"The layer {layer} is damaged.", hint)
    hasher = Hasher()
    try:
        _write(folder / BLOBS / layer, hasher.passing(decompressed(blob.open(), blob.descriptor.compression)))
    except ValueError:
        raise damaged from None
    if hasher.sha256 != layer:
        raise damaged
    return Descriptor(layer, hasher.size, "none")


def _write(path: Path, data: Iterable[bytes]) -> None:
    with files.replacing(path, durable=False) as stream:
        stream.writelines(data)


def _build(folder: Path, target: Path) -> None:
    options = ["--force", "--disable-cache"]
    command = [apptainer_program(), "--quiet", "build", *options, str(target), f"oci:{folder / 'layout'}"]
    with (folder / "log").open("wb") as log:
        exit_code = run_to_end(command, _build_environment(folder), log, locks.HOURS_OF_WORK)
    if exit_code == 0:
        return
    log_tail = (folder / "log").read_text(errors="replace").strip()[-1000:]
    if re.search("no space left|disk quota exceeded", log_tail, re.IGNORECASE):
        raise disk_full(f"the SIF, in {folder.parent} or {target.parent}")
    hint = "Check that `apptainer build` works here. APPTAINER_TMPDIR names the folder in which it unpacks."
    raise Unavailable("sif-failed", f"Apptainer could not make a SIF: {log_tail}", hint)


def _build_environment(folder: Path) -> dict[str, str]:
    env = dict(_DEFAULT_VARIABLES)
    for name, value in os.environ.items():
        if name in _ALLOWED_VARIABLES or not name.startswith(("APPTAINER", "SINGULARITY")):
            env[name] = value
    env["APPTAINER_TMPDIR"] = str(folder)
    return env
