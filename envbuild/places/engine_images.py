"""Which layers an engine has. It tells that only image by image."""

import json
import threading
from collections.abc import Iterator
from dataclasses import astuple
from typing import Generic, TypeVar

from envbuild import tarstream
from envbuild.engine.client import Engine
from envbuild.model.image import Image
from envbuild.places.blobs import Descriptor, descriptors_in
from envbuild.places.store import StorePlace
from envbuild.tasks import Locks

LARGEST_JSON = 16 << 20

SomeEngine = TypeVar("SomeEngine", bound=Engine)


class EngineImages(Generic[SomeEngine]):
    """Shared by a command's threads, which then never send one layer at the same time."""

    def __init__(self, engine: SomeEngine, spool: StorePlace) -> None:
        self.engine, self.spool = engine, spool
        self.locks = Locks()
        self._listing = threading.Lock()
        self._by_id: dict[str, Image] | None = None

    def all(self) -> dict[str, Image]:
        """By the engine's id. It is asked once; what this command has looked at since is added."""
        with self._listing:
            if self._by_id is None:
                self._by_id = dict(self._list())
            return self._by_id | self.engine.inspected

    def _list(self) -> Iterator[tuple[str, Image]]:
        memos = self.spool.store
        for image_id in self.engine.image_ids():
            # An id is a hash of the image, so what it named once it names for good.
            key = ["engine image", image_id, self.engine.platform]
            if known := memos.recall(key):
                yield image_id, Image.model_validate(known)
            elif found := self.engine.inspect(image_id):
                memos.remember(key, found.content.as_json())
                yield image_id, found.content

    def known_descriptors(self, image_id: str) -> dict[str, Descriptor]:
        known = self.spool.store.recall(["descriptors", image_id]) or {}
        return {part: Descriptor(*fields) for part, fields in known.items()}

    def remember_descriptors(self, image_id: str, descriptors: dict[str, Descriptor]) -> None:
        self.spool.store.remember(["descriptors", image_id], {part: astuple(one) for part, one in descriptors.items()})

    def descriptors(self, image_id: str, image: Image) -> dict[str, Descriptor]:
        """The containerd store knows a layer by its compressed digest, which only `docker save` shows."""
        with self.locks.of(image_id):
            if not self.known_descriptors(image_id):
                self.remember_descriptors(image_id, self._saved_descriptors(image_id, image))
            return self.known_descriptors(image_id)

    def _saved_descriptors(self, image_id: str, image: Image) -> dict[str, Descriptor]:
        documents: dict[str, bytes] = {}
        for member, stream in tarstream.read_files(self.engine.save(image_id)):
            if member.size < LARGEST_JSON and stream.peek(1).startswith(b"{"):
                documents[f"sha256:{member.name.rpartition('/')[2]}"] = stream.read()
        for text in documents.values():
            manifest = json.loads(text)
            if "layers" in manifest:
                described = Image.of_config(documents.get(manifest["config"]["digest"], b""))
                if described and described.id == image.id:
                    return descriptors_in(manifest, image)
        return {}
