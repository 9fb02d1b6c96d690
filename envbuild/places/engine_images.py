"""Finds out which images and layers an engine has. An engine tells this only one image at a time."""

import json
import threading
from collections.abc import Iterator
from dataclasses import astuple
from typing import Generic, TypeVar

from envbuild import tarstream
from envbuild.engine.client import Engine
from envbuild.model.image import Image
from envbuild.places.blobs import Descriptor, descriptors_in, is_config_of
from envbuild.places.store import StorePlace
from envbuild.tasks import Locks

# A file of `docker save` that is larger than this is no manifest or configuration.
LARGEST_JSON = 16 << 20

SomeEngine = TypeVar("SomeEngine", bound=Engine)


class EngineImages(Generic[SomeEngine]):
    """One command's view of an engine. Its threads share it, so that no two of them send the same layer."""

    def __init__(self, engine: SomeEngine, home: StorePlace) -> None:
        self.engine = engine
        # Layers pass through the home's store on their way out of the engine.
        self.home = home
        self.locks = Locks()
        self._listing = threading.Lock()
        self._by_id: dict[str, Image] | None = None

    def all(self) -> dict[str, Image]:
        """The images by the engine's id. The engine lists them once, and images that are inspected later are added."""
        with self._listing:
            if self._by_id is None:
                self._by_id = dict(self._list())
            return self._by_id | self.engine.inspected

    def _list(self) -> Iterator[tuple[str, Image]]:
        store = self.home.store
        for engine_id in self.engine.image_ids():
            # An id is a hash of the image, so this memo is never out of date.
            key = ["engine image", engine_id, self.engine.platform]
            if cached := store.recall(key):
                yield engine_id, Image.model_validate(cached)
            elif inspected := self.engine.inspect(engine_id):
                store.remember(key, inspected.content.as_json())
                yield engine_id, inspected.content

    def descriptors(self, engine_id: str, image: Image) -> dict[str, Descriptor]:
        """How the containerd store has compressed each part. Only `docker save` shows that, so the answer is cached."""
        with self.locks.of(engine_id):
            if not self.cached_descriptors(engine_id):
                self.cache_descriptors(engine_id, self._descriptors_from_save(engine_id, image))
            return self.cached_descriptors(engine_id)

    def cached_descriptors(self, engine_id: str) -> dict[str, Descriptor]:
        cached = self.home.store.recall(["descriptors", engine_id]) or {}
        return {part: Descriptor(*fields) for part, fields in cached.items()}

    def cache_descriptors(self, engine_id: str, descriptors: dict[str, Descriptor]) -> None:
        fields = {part: astuple(descriptor) for part, descriptor in descriptors.items()}
        self.home.store.remember(["descriptors", engine_id], fields)

    def _descriptors_from_save(self, engine_id: str, image: Image) -> dict[str, Descriptor]:
        documents = self._saved_json_files(engine_id)
        # The archive may have manifests for other platforms too.
        for text in documents.values():
            manifest = json.loads(text)
            if "layers" not in manifest:
                continue
            config = documents.get(manifest["config"]["digest"], b"")
            if is_config_of(config, image):
                return descriptors_in(manifest, image)
        return {}

    def _saved_json_files(self, engine_id: str) -> dict[str, bytes]:
        """The JSON files of `docker save`, by digest. The layers stream past, and are not kept."""
        documents = {}
        for member, stream in tarstream.read_files(self.engine.save(engine_id)):
            if member.size < LARGEST_JSON and stream.peek(1).startswith(b"{"):
                sha256 = member.name.rpartition("/")[2]
                documents[f"sha256:{sha256}"] = stream.read()
        return documents
