"""Second copies of images in the store, with each layer kept once."""

import json
import tarfile
import zlib
from contextlib import suppress
from dataclasses import dataclass

from envbuild.engine.client import Engine
from envbuild.errors import Refused, Unavailable
from envbuild.home.database import Database
from envbuild.home.store import Store
from envbuild.model.document import Document, Format, Sha256, parse_stored
from envbuild.model.manifest import Content
from envbuild.places import engine as archive
from envbuild.runners import docker as containers
from envbuild.runners.docker import Access, Job

_LARGEST_CONFIG = 16 << 20


class Copy(Document):
    format: Format = 1
    content: Sha256
    config: Sha256
    layers: list[Sha256]

    @property
    def blobs(self) -> list[str]:
        return [self.config, *dict.fromkeys(self.layers)]


def describes(config: bytes, content_id: str, layers: list[str]) -> bool:
    with suppress(ValueError, KeyError, TypeError):
        content = Content.of_config(json.loads(config))
        return (content.id, content.layers) == (content_id, layers)
    return False


@dataclass(frozen=True)
class Copies:
    db: Database
    store: Store

    def find(self, content_id: str) -> Copy | None:
        texts = self.db.column("SELECT json FROM copies WHERE content = ?", content_id)
        return parse_stored(Copy, texts[0], str(self.db.path)) if texts else None

    def all(self) -> list[Copy]:
        return [parse_stored(Copy, text, str(self.db.path)) for text in self.db.column("SELECT json FROM copies")]

    def add(self, copy: Copy) -> None:
        self.db.query("INSERT OR REPLACE INTO copies VALUES (?, ?)", copy.content, json.dumps(copy.compact()))

    def forget(self, copy: Copy) -> None:
        self.db.query("DELETE FROM copies WHERE content = ?", copy.content)

    def damage(self, copy: Copy, *, reread: bool = False) -> list[str]:
        return [sha256 for sha256 in copy.blobs if not self.store.is_intact(sha256, reread=reread)]

    def keep(self, engine: Engine, image: str, content: Content) -> Copy:
        """`docker save` has been seen to succeed with no layers, so nothing counts until every blob is in the store."""
        config = None
        try:
            for is_json, data in archive.saved_files(engine.save(image)):
                if not is_json:
                    self.store.add(data, lambda sha256, _: sha256 in content.layers)
                elif len(text := b"".join(data)) < _LARGEST_CONFIG and describes(text, content.id, content.layers):
                    config = self.store.add([text])
        except (tarfile.TarError, EOFError, zlib.error):
            config = None
        copy = Copy(content=content.id, config=config, layers=content.layers) if config else None
        if not copy or self.damage(copy):
            message = f"The engine's export of {image} is incomplete, so no second copy could be kept."
            raise Unavailable("incomplete-save", message, "Try again; if it stays so, pull or render the image again.")
        self.add(copy)
        return copy

    def restore(self, engine: Engine, copy: Copy, temporary_tag: str, tag: str) -> None:
        """A failed load can leave its tag behind, so the real one is set only on an image that has been tried."""
        if missing := [sha256 for sha256 in copy.blobs if not self.store.has(sha256)]:
            raise Refused("damaged-file", f"{self.store.path(missing[0])} is gone.", "Import an export that holds it.")
        config, *layers = ((one, self.store.size(one), self.store.read(one)) for one in (copy.config, *copy.layers))
        with engine.temporary_tag(temporary_tag):
            engine.load(archive.loadable(config, layers, temporary_tag))
            if not engine.holding(temporary_tag, copy.content):
                raise Unavailable(
                    "bad-load", "The engine loaded something other than the copy.", "Run `envbuild doctor`."
                )
            with containers.created(engine, Job(temporary_tag, ["true"], 1, Access())):
                engine.tag(temporary_tag, tag)
