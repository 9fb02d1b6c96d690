"""Real wheels without what no check loads, since every byte is compiled, copied and unpacked many times."""

import re
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

from tests.rig.engine import CACHE
from tests.rig.packages import record_row

_TORCH = "2.13.0+cpu"
_UNUSED = re.compile(r"torch/(include|test)/.*|torch/bin/(?!torch_shm_manager).*|.*/tests/.*|.*\.pyi")
_WITH_SYMBOLS = ("torch/lib/libtorch_cpu.so", "torch/lib/libtorch_python.so")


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
    """Real torch under a vendor's version, without its headers, test programs and debugging symbols."""
    original = next((CACHE / "wheels").glob("torch-*.whl"))
    path = folder / f"torch-{version}-cp311-cp311-linux_x86_64.whl"
    _slim_copy(original, path, lambda text: text.replace(_TORCH.encode(), version.encode()))
    return path


def _slim_copy(original, path, relabel=lambda text: text):
    """Entries are dropped from the zip's directory and new ones appended, so the rest is not compressed again."""
    shutil.copy(original, path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        changed = {name: relabel(archive.read(name)) for name in archive.namelist() if ".dist-info/" in name}
        if shutil.which("strip"):
            changed |= {name: _stripped(archive, name) for name in _WITH_SYMBOLS if name in archive.namelist()}
        archive.filelist = [
            entry for entry in archive.filelist if not (entry.filename in changed or _UNUSED.fullmatch(entry.filename))
        ]
        for name, data in changed.items():
            archive.NameToInfo.pop(name)
            entry = zipfile.ZipInfo(relabel(name.encode()).decode())
            data = _record(data, changed) if name.endswith(".dist-info/RECORD") else data
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED, 1)


def _stripped(archive, name):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(archive.extract(name, folder))
        subprocess.run(["strip", library], check=True)
        return library.read_bytes()


def _record(text, changed):
    rows = {row.partition(",")[0]: row for row in text.decode().splitlines(keepends=True)}
    rows |= {name: record_row(name, changed[name]) for name in _WITH_SYMBOLS if name in changed}
    return "".join(row for name, row in rows.items() if not _UNUSED.fullmatch(name))
