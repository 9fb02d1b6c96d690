"""Small texts in a registry, each as an ordinary image under a name.

Every registry takes an ordinary image, and keeps a tagged one through its clean-up. But Harbor's policies refuse to
give out an unsigned or unscanned image's manifest. So a second tag, the locator, spells the digest of the blob that
holds the text: with the tag list, a record is then read in one request, and with no manifest.
"""

import gzip
import hashlib
import re
from collections import defaultdict
from contextlib import suppress

from envbuild import tarstream
from envbuild.errors import Refused
from envbuild.model.document import digest_of
from envbuild.model.image import Image
from envbuild.model.names import RECORD_TAG_PREFIX
from envbuild.places.blobs import DOCKER_MANIFEST, Blob, manifest_of
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import RemoteImage, Repository

_LABEL = "envbuild.record"
_LOCATOR = re.compile(rf"({RECORD_TAG_PREFIX}at-[0-9a-f]{{16}})-([0-9a-f]{{64}})")


def _locator_stem(name: str) -> str:
    return f"{RECORD_TAG_PREFIX}at-{digest_of(name)[:16]}"


class RecordTags:
    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        # What this command has written or found, beyond the tag list.
        self._seen: set[str] = set()
        self._locators: tuple[frozenset[str], dict[str, list[str]]] | None = None

    def origin(self, name: str) -> str:
        return f"{self.repository.name}:{name}"

    def is_known(self, name: str) -> bool:
        """Without asking, so False may be out of date."""
        return name in self._seen or name in self.repository.tags()

    def exists(self, name: str) -> bool:
        if not self.is_known(name) and self.repository.has_tag(name):
            self._seen.add(name)
        return self.is_known(name)

    def has_locator(self, name: str) -> bool:
        """Release 0.1 wrote none."""
        return bool(self._located(name))

    def listed(self, prefix: str, rest: str) -> list[re.Match[str]]:
        """The known names that are `prefix` and then match the pattern `rest`."""
        pattern = re.compile(re.escape(prefix) + rest)
        names = (name for name in (*self.repository.tags(), *self._seen) if name.startswith(prefix))
        return [match for name in sorted(set(names)) if (match := pattern.fullmatch(name))]

    def find(self, name: str) -> str | None:
        """The text of a record that is written once."""
        digests = self._located(name) or self._digests_now(name)
        return self._text(digests[0]) if digests else None

    def find_all(self, name: str) -> list[str]:
        """Like `find`, with the texts of all the writers that are known to have taken the name."""
        digests = self._located(name) or self._digests_now(name)
        return [text for digest in digests if (text := self._text(digest))]

    def read(self, name: str) -> str:
        text = self.find(name)
        if text is None:
            hint = "Push it again from a machine that has it, and exempt envbuild-* tags from the registry's clean-up."
            raise Refused("missing-record", f"{self.origin(name)} is gone, or is not a record of envbuild's.", hint)
        return text

    def every_text(self, name: str) -> set[str]:
        """For a name that several writers may have taken: the text under it now, and others that are known of."""
        # A policy may refuse a name that has no locator: its writer died before it could do anything more.
        with suppress(Blocked):
            digests = {*self._digests_now(name), *self._located(name)}
            return {text for digest in digests if (text := self._text(digest))}
        return set()

    def _digests_now(self, name: str) -> list[str]:
        try:
            image = self.repository.get(name)
        except Blocked:
            # Harbor's list is always up to date.
            if name in self.repository.tags(again=True) and not self._located(name):
                raise
            return self._located(name)
        return [image.config_digest] if image else []

    def _located(self, name: str) -> list[str]:
        tags = self.repository.tags()
        if not self._locators or self._locators[0] is not tags:
            by_stem = defaultdict(list)
            for locator in filter(None, map(_LOCATOR.fullmatch, sorted(tags))):
                by_stem[locator[1]].append(f"sha256:{locator[2]}")
            self._locators = (tags, by_stem)
        return self._locators[1].get(_locator_stem(name), [])

    def _text(self, digest: str) -> str | None:
        image = Image.of_config(self.repository.small_blob(digest))
        return image.config.get("Labels", {}).get(_LABEL) if image else None

    def upload(self, text: str) -> RemoteImage:
        """The record as an image, which has no tag yet."""
        empty = hashlib.sha256(tarstream.END).hexdigest()
        image = Image(platform="linux/amd64", layers=[empty], config={"Labels": {_LABEL: text}})
        blobs = {
            # Quay refuses a configuration with no history.
            image.id: Blob.of(image.oci_config(["envbuild record"])),
            empty: Blob.of(gzip.compress(tarstream.END, mtime=0), "gzip"),
        }
        for blob in blobs.values():
            self.repository.upload(blob)
        descriptors = {part: blob.descriptor for part, blob in blobs.items()}
        return RemoteImage(manifest_of(image, descriptors, DOCKER_MANIFEST), DOCKER_MANIFEST)

    def write(self, name: str, record: RemoteImage) -> None:
        """The locator comes first, so that a name which exists can be read under any policy."""
        self.add_locator(name, record)
        self.add_name(name, record)

    def add_name(self, name: str, record: RemoteImage) -> None:
        self.repository.put_permanent(name, record)
        self._seen.add(name)

    def add_locator(self, name: str, record: RemoteImage) -> None:
        self.repository.put_permanent(f"{_locator_stem(name)}-{record.config_digest.removeprefix('sha256:')}", record)
