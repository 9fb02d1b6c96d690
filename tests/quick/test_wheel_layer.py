"""The gzip that is put together from a wheel's own deflate streams, read back by other programs."""

import gzip
import hashlib
import io
import os
import subprocess
import tarfile
import zipfile

import pytest

from envbuild.errors import Refused
from envbuild.home.store import Store
from envbuild.images.installed_wheel import InstalledWheel
from envbuild.images.wheel_layer import WheelLayerWriter
from envbuild.images.wheel_layout import Destination
from envbuild.model.lock import LockedWheel
from tests.rig import packages

SCHEME = {"purelib": "/py/site", "platlib": "/py/site", "scripts": "/py/bin", "data": "/py", "headers": "/py/include"}
DESTINATION = Destination(SCHEME, "/py/bin/python", "3.11", "", "", ".cpython-311.pyc", "", 0)
FILES = {"app/empty": b"", "app/block": b"x" * 512, "app/noise": os.urandom(3 << 20), "app/zeros": bytes(9 << 20)}


def layer_of(path, moved=None):
    store = Store(path.parent / "store")
    locked = LockedWheel(name="app", version="1", file=path.name, size=1, sha256=store.add_file(path), source="default")
    writer = WheelLayerWriter(moved or {}, lambda _: ())
    return b"".join(writer.gzip([InstalledWheel.of(locked, DESTINATION, store)])), writer.tar.sha256


@pytest.mark.parametrize("stored", [False, True])
def test_the_layer_holds_the_wheels_files_and_has_the_digest_that_it_claims(tmp_path, stored):
    layer, digest = layer_of(packages.wheel(tmp_path, "app", "1", files=FILES, stored=stored))
    tar = subprocess.run(["gzip", "-d"], input=layer, capture_output=True, check=True).stdout
    assert hashlib.sha256(tar).hexdigest() == digest
    with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
        assert {name: archive.extractfile(f"py/site/{name}").read() for name in FILES} == FILES
    assert len(layer) < (13 << 20 if stored else 4 << 20)


def test_a_folder_that_is_a_link_in_the_base_is_not_in_the_layer(tmp_path):
    layer, _ = layer_of(packages.wheel(tmp_path, "app", "1"), {"/py/site/app": "/real/app"})
    with tarfile.open(fileobj=io.BytesIO(gzip.decompress(layer))) as archive:
        assert "real/app/__init__.py" in archive.getnames() and "py/site/app" not in archive.getnames()


@pytest.mark.parametrize("claim", ["CRC", "file_size", "compress_size"])
def test_a_zip_whose_claims_are_false_is_refused(tmp_path, claim):
    path = packages.wheel(tmp_path, "app", "1", files={"app/data": "text" * 100})
    with zipfile.ZipFile(path, "a") as archive:
        entry = archive.getinfo("app/data")
        setattr(entry, claim, getattr(entry, claim) - 1)
        archive.writestr("app/more", "")
    with pytest.raises(Refused, match=r"app-1-py3-none-any\.whl cannot be installed: app/data"):
        layer_of(path)
