"""An image's files, read from layers as other builders write them."""

import io
import tarfile

import pytest

from envbuild.bisection.packages import installed_packages
from envbuild.home.ledger import Ledger
from envbuild.home.store import Store
from envbuild.images.stored_files import FileReader, Listing, StoredFiles
from envbuild.places.store import StorePlace
from tests.rig.packages import distribution


@pytest.fixture
def images(tmp_path):
    store = Store(tmp_path / "store")
    return StorePlace(Ledger(tmp_path / "state.db", store.is_in_use).db, store)


def stored(images, *layers):
    """A path's value is its bytes, or the name of the file that it is a hard link to."""
    listings = []
    for entries in layers:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            for name, value in entries.items():
                entry = tarfile.TarInfo(name)
                if isinstance(value, str):
                    entry.type, entry.linkname, value = tarfile.LNKTYPE, value, b""
                entry.size = len(value)
                tar.addfile(entry, io.BytesIO(value))
        listings.append(Listing(images, images.add_layer([buffer.getvalue()], "none")))
    return StoredFiles(listings)


def test_upper_layers_replace_delete_and_hide(images, tmp_path):
    long = "x" * 150
    lower = {"./a/one": b"1", "./a/two": b"2", "./b/old": b"3", "./c/inner": b"4", f"./{long}": b"5" * 3_000_000}
    upper = {"a/one": b"new", "a/.wh.two": b"", "b/+new": b"6", "b/.wh..wh..opq": b"", "c": b"7", "same": "c"}
    files, reader = stored(images, lower, upper), FileReader(images, tmp_path)
    contents = {path: files.content(path) for path in files.tree.files_under("/")}
    reader.expect(contents.values())
    assert {path: b"".join(reader.read(content)) for path, content in contents.items()} == {
        "/a/one": b"new",
        "/b/+new": b"6",
        "/c": b"7",
        "/same": b"7",
        f"/{long}": b"5" * 3_000_000,
    }


def test_a_package_is_found_in_its_pythons_folder_and_not_in_condas_cache(images):
    site, cache = "opt/conda/lib/python3.8/site-packages", "opt/conda/pkgs/a-1/site-packages"
    layer = {f"{cache}/{path}": data for path, data in distribution("a", "1", ["b>=2", "not one!"]).items()}
    layer |= {path.replace(cache, site): path for path in layer}
    layer |= {f"{site}/{path}": data for path, data in distribution("b", "2").items()}
    packages = installed_packages(stored(images, layer), {"a": "1", "b": "2", "unseen": "3"}, None)
    assert (packages["a"].site, packages["a"].has_record) == (f"/{site}", True)
    assert (list(map(str, packages["a"].requires)), packages["a"].tags) == (["b>=2"], ["py3-none-any"])
    assert not packages["unseen"].has_record
