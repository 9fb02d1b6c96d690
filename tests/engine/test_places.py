"""One suite that every kind of place passes."""

import gzip
import hashlib
import os
from dataclasses import replace

import pytest
import zstandard

from envbuild.engine.docker import DockerEngine
from envbuild.engine.podman import PodmanEngine
from envbuild.errors import EnvbuildError, Refused
from envbuild.home.database import Database
from envbuild.home.store import Store
from envbuild.model.image import Image
from envbuild.model.names import ImageName
from envbuild.places.archive import ArchivePlace
from envbuild.places.blobs import Blob, decompressed
from envbuild.places.engine_docker import DockerPlace
from envbuild.places.engine_images import EngineImages
from envbuild.places.engine_podman import PodmanPlace
from envbuild.places.place import copy
from envbuild.places.registry import RegistryPlace
from envbuild.places.repository import Repository
from envbuild.places.store import StorePlace
from envbuild.progress import Progress
from tests.rig.packages import tar_bytes

COMPRESSORS = {"gzip": gzip.compress, "none": bytes, "zstd": zstandard.compress}


def new_store(folder):
    return StorePlace(Database(folder / "state.db"), Store(folder / "store"))


@pytest.fixture(params=["store", "engine", "engine26", "podman_here", "registry", "archive"])
def open_place(request, tmp_path):
    """Each call is as a new command's, in the same home."""
    kind, archive, name = request.param, ArchivePlace(), f"place-{os.urandom(4).hex()}"
    server = request.getfixturevalue(kind) if kind not in ("store", "archive") else None

    def open_place(tag):
        home = new_store(tmp_path / "home")
        if kind == "registry":
            repository = Repository(ImageName(server.host, name), Progress())
            return RegistryPlace(repository, tag, home, lambda: [(repository, "first")])
        if kind == "podman_here":
            return PodmanPlace(EngineImages(PodmanEngine(), home), f"{name}:{tag}")
        if server:
            return DockerPlace(EngineImages(DockerEngine(server.url), home), f"{name}:{tag}")
        return home if kind == "store" else archive

    return open_place


def new_layer():
    return tar_bytes({"file": os.urandom(1000)})


class Source(ArchivePlace):
    """Holds one image, and notes which of its parts are opened."""

    def __init__(self, layers, compression="gzip"):
        digests = [hashlib.sha256(layer).hexdigest() for layer in layers]
        self.image = Image(platform="linux/amd64", layers=digests, config={"Env": ["A=1"], "Cmd": ["a"]})
        self.opened = []
        blobs = {self.image.id: Blob.of(self.image.oci_config(["test"] * len(layers)))}
        for digest, layer in zip(digests, layers, strict=True):
            blobs[digest] = Blob.of(COMPRESSORS[compression](layer), compression)
        super().__init__({part: self._watched(part, blob) for part, blob in blobs.items()})

    def _watched(self, part, blob):
        return replace(blob, open=lambda: (self.opened.append(part), blob.open())[1])


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_an_image_comes_back_as_it_went_in(open_place, tmp_path, compression):
    repeated = new_layer()
    layers = [repeated, new_layer(), repeated]
    source, other = Source(layers, compression), new_store(tmp_path / "other")
    assert open_place("first").missing(source.image) == set(source.image.parts)
    copy(source.image, [source], open_place("first"))
    assert open_place("first").missing(source.image) == set()

    copy(source.image, [open_place("first")], other)
    assert other.image(source.image.id) == source.image
    assert [b"".join(decompressed(other.blob(layer).open(), "gzip")) for layer in source.image.layers] == layers


def test_it_is_sent_only_what_it_lacks(open_place):
    shared = [new_layer(), new_layer()]
    first, second = Source(shared), Source([*shared, new_layer()])
    copy(first.image, [first], open_place("first"))
    for _ in range(2):
        copy(second.image, [second], open_place("second"))
    assert set(second.opened) <= {second.image.id, second.image.layers[-1]} and len(second.opened) <= 2
    assert open_place("second").missing(second.image) == set()


def test_each_part_comes_from_whichever_source_has_it(open_place):
    layers = [new_layer(), new_layer()]
    lower, upper = Source(layers[:1]), Source(layers)
    del upper.parts[upper.image.layers[0]]
    with pytest.raises(Refused, match="1 of its 3 parts"):
        copy(upper.image, [upper], open_place("first"))
    copy(upper.image, [upper, lower], open_place("first"))
    assert open_place("first").missing(upper.image) == set()


def test_a_layer_with_other_bytes_never_becomes_part_of_a_copy(open_place, tmp_path):
    source = Source([new_layer()])
    (layer,) = source.image.layers
    source.parts[layer] = Blob.of(gzip.compress(new_layer()), "gzip")
    other = new_store(tmp_path / "other")
    # A registry or an archive cannot tell, and then the first place that unpacks the layer does.
    with pytest.raises(EnvbuildError):
        copy(source.image, [source], open_place("first"))
        copy(source.image, [open_place("first")], other)
    assert other.backup_of(source.image.id) is None
