"""Real wheels without what no check loads, since every byte is compiled, copied and unpacked many times."""

import re
import shutil
import zipfile

from tests.rig.engine import CACHE

_TORCH = "2.13.0+cpu"
_UNUSED = re.compile(r"torch/(include|test)/.*|torch/bin/(?!torch_shm_manager).*|.*/tests/.*|.*\.pyi")


def public_wheels(folder):
    """torch as it is published, and its needs and numpy without their own tests."""
    folder.mkdir()
    for original in (CACHE / "wheels").iterdir():
        if original.name.startswith(("networkx-", "numpy-", "sympy-")):
            _slim_copy(original, folder / original.name)
        else:
            (folder / original.name).symlink_to(original)
    return folder


def vendors_torch(folder, version):
    """Real torch under a vendor's version, without its headers and test programs."""
    original = next((CACHE / "wheels").glob("torch-*.whl"))
    path = folder / f"torch-{version}-cp311-cp311-linux_x86_64.whl"
    _slim_copy(original, path, lambda text: text.replace(_TORCH, version))
    return path


def _slim_copy(original, path, relabel=lambda text: text):
    """Only the zip's directory and the metadata folder are written anew, so nothing is compressed again."""
    shutil.copy(original, path)
    with zipfile.ZipFile(path, "a") as archive:
        metadata = {name: archive.read(name).decode() for name in archive.namelist() if ".dist-info/" in name}
        archive.filelist = [
            entry for entry in archive.filelist if not (entry.filename in metadata or _UNUSED.fullmatch(entry.filename))
        ]
        for name, text in metadata.items():
            del archive.NameToInfo[name]
            kept = _without_unused(text) if name.endswith("/RECORD") else text
            archive.writestr(zipfile.ZipInfo(relabel(name)), relabel(kept))


def _without_unused(record):
    return "".join(row for row in record.splitlines(keepends=True) if not _UNUSED.fullmatch(row.partition(",")[0]))
