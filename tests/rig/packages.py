"""Toy wheels, source archives, OS packages and apt repositories."""

import base64
import hashlib
import io
import os
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

from tests.rig.engine import CACHE

SITE = "/usr/local/lib/python3.11/dist-packages"


def metadata(name, version, requires=(), extra=""):
    needs = "".join(f"Requires-Dist: {need}\n" for need in requires)
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}{extra}"


def distribution(name, version, requires=(), files=None, extra="", entry_points=None):
    """Path to bytes, of a distribution as a wheel or a site-packages folder holds it."""
    module, info = name.replace("-", "_"), f"{name.replace('-', '_')}-{version}.dist-info"
    contents = dict({f"{module}/__init__.py": f"VERSION = {version!r}\n"} if files is None else files)
    contents[f"{info}/METADATA"] = metadata(name, version, requires, extra)
    contents[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    if entry_points:
        contents[f"{info}/entry_points.txt"] = entry_points
    contents = {path: data.encode() if isinstance(data, str) else data for path, data in contents.items()}
    rows = [
        f"{path},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}\n"
        for path, data in contents.items()
    ]
    return contents | {f"{info}/RECORD": "".join([*rows, f"{info}/RECORD,,\n"]).encode()}


def installed(name, version, site=SITE, **details):
    """The files of a package that a base image has, for `PrivateEngine.derive`."""
    contents = distribution(name, version, **details)
    contents[f"{name.replace('-', '_')}-{version}.dist-info/INSTALLER"] = b"pip\n"
    record = next(path for path in contents if path.endswith("/RECORD"))
    contents[record] += f"{record.replace('RECORD', 'INSTALLER')},,\n".encode()
    return {os.path.normpath(f"{site}/{path}"): data.decode() for path, data in contents.items()}


def wheel(folder, name, version, requires=(), *, tag="py3-none-any", executable=(), stored=False, **details):
    path = Path(folder) / f"{name.replace('-', '_')}-{version}-{tag}.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in distribution(name, version, requires, **details).items():
            entry = zipfile.ZipInfo(member)
            entry.external_attr = (0o100755 if member in executable else 0o100644) << 16
            archive.writestr(entry, data, zipfile.ZIP_STORED if stored else zipfile.ZIP_DEFLATED)
    return path


def real_wheels(folder, *patterns):
    """Links to the downloaded wheels: torch and its needs, numpy, setuptools."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for path in {path for pattern in patterns or ["*"] for path in (CACHE / "wheels").glob(pattern)}:
        (Path(folder) / path.name).symlink_to(path)
    return folder


def tar(path, files):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text.encode()), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return path


def tar_bytes(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def project_files(name, version, requires=(), setup=""):
    return {
        "setup.py": f"{setup}\nfrom setuptools import setup\n"
        f"setup(name={name!r}, version={version!r}, py_modules=[{name!r}], install_requires={list(requires)})\n",
        f"{name}.py": f"VERSION = {version!r}\n",
    }


def sdist(folder, name, version, **details):
    files = {f"{name}-{version}/{path}": text for path, text in project_files(name, version, **details).items()}
    return tar(Path(folder) / f"{name}-{version}.tar.gz", files)


def deb(folder, name, version, files=None, control=""):
    path = Path(folder) / f"{name}_{version}_all.deb"
    path.parent.mkdir(parents=True, exist_ok=True)
    fields = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: rig\nDescription: toy\n{control}"
    contents = {"DEBIAN/control": fields.strip() + "\n", **(files or {f"usr/share/{name}/version": version})}
    with tempfile.TemporaryDirectory() as root:
        Path(root).chmod(0o755)
        for member, data in contents.items():
            file = Path(root, member.lstrip("/"))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data.encode() if isinstance(data, str) else data)
            file.chmod(0o755)
        subprocess.run(["dpkg-deb", "-Zgzip", "--root-owner-group", "-b", root, path], check=True, capture_output=True)
    return path


def sign_repository(folder, suite="jammy"):
    """Indexes the .debs in folder/pool, signs the index with a new key, and returns that key."""

    def run(*command):
        return subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout

    shutil.rmtree(folder / "dists", ignore_errors=True)
    packages = folder / f"dists/{suite}/main/binary-amd64/Packages"
    packages.parent.mkdir(parents=True)
    packages.write_bytes(run("apt-ftparchive", "packages", "pool"))
    release = run("apt-ftparchive", "-o", f"APT::FTPArchive::Release::Codename={suite}", "release", f"dists/{suite}")
    (folder / f"dists/{suite}/Release").write_bytes(release)
    with tempfile.TemporaryDirectory() as home:
        gpg = ("gpg", "--homedir", home, "--batch", "--passphrase", "", "--pinentry-mode", "loopback")
        try:
            run(*gpg, "--quick-generate-key", "rig", "ed25519", "sign")
            run(*gpg, "--clearsign", "-o", f"dists/{suite}/InRelease", f"dists/{suite}/Release")
            return run(*gpg, "--export")
        finally:
            run("gpgconf", "--homedir", home, "--kill", "all")
