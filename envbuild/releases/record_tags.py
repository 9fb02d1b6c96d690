"""Stores small texts (records) in a registry, each as the label of a tiny image. The tag is the record's name.

Every registry accepts an ordinary image, and its clean-up keeps an image that has a tag. But Harbor's policies refuse
to give out the manifest of an unsigned or unscanned image. So each record has a second tag, the locator, which spells
out the digest of the blob that holds the text. With the tag list, a record is then read in one request for that blob.
"""

import gzip
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable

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
    """How the record's locators begin. The name is hashed, because a tag has at most 128 characters."""
    return f"{RECORD_TAG_PREFIX}at-{digest_of(name)[:16]}"


def _index_locators(tags: frozenset[str]) -> dict[str, list[str]]:
    """For each locator stem, the digests of the blobs that hold its texts."""
    digests = defaultdict(list)
    for tag in sorted(tags):
        if match := _LOCATOR.fullmatch(tag):
            stem, sha256 = match.groups()
            digests[stem].append(f"sha256:{sha256}")
    return digests


class RecordTags:
    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        # The names that this command has written or found, and that the tag list may not show.
        self._seen: set[str] = set()
        # A tag list and its index of locators. They are one value, so that threads never see a mixed pair.
        self._locator_index: tuple[frozenset[str], dict[str, list[str]]] = (frozenset(), {})

    def origin(self, name: str) -> str:
        """The record's full name, for messages."""
        return f"{self.repository.name}:{name}"

    def is_known(self, name: str) -> bool:
        """Like `exists`, but with no request for this name. False may therefore be out of date."""
        return name in self._seen or name in self.repository.tags()

    def exists(self, name: str) -> bool:
        if not self.is_known(name) and self.repository.has_tag(name):
            self._seen.add(name)
        # `has_tag` may have fetched a newer tag list.
        return self.is_known(name)

    def has_locator(self, name: str) -> bool:
        """envbuild 0.1 wrote no locators."""
        return bool(self._digests_from_locators(name))

    def listed(self, prefix: str, rest: str) -> list[re.Match[str]]:
        """A match for each known name that is `prefix` followed by the regular expression `rest`, in sorted order."""
        pattern = re.compile(re.escape(prefix) + rest)
        known_names = [*self.repository.tags(), *self._seen]
        candidates = {name for name in known_names if name.startswith(prefix)}
        matches = [pattern.fullmatch(name) for name in sorted(candidates)]
        return [match for match in matches if match]

    def highest_number(self, prefix: str) -> int:
        """The highest N of the known names that are `prefix` followed by N, or 0 if there is none."""
        numbers = [int(match[1]) for match in self.listed(prefix, r"(\d+)")]
        return max(numbers, default=0)

    def find(self, name: str) -> str | None:
        """The text of a record that is written only once, or None if there is no such record."""
        digests = self._digests(name)
        return self._text_in(digests[0]) if digests else None

    def find_all(self, name: str) -> list[str]:
        """Like `find`, but with the text of every writer that is known to have used the name."""
        return self._texts_in(self._digests(name))

    def read(self, name: str) -> str:
        """Like `find`, but a missing record is an error."""
        text = self.find(name)
        if text is None:
            hint = "Push it again from a machine that has it, and exempt envbuild-* tags from the registry's clean-up."
            raise Refused("missing-record", f"{self.origin(name)} is gone, or is not an envbuild record.", hint)
        return text

    def every_text(self, name: str) -> set[str]:
        """Like `find_all`, but it always asks the registry what is under the name at this moment."""
        try:
            digests = {*self._digests_from_tag(name), *self._digests_from_locators(name)}
            return set(self._texts_in(digests))
        except Blocked:
            # A policy blocks the name, and there is no locator. Its writer died before it could do anything more.
            return set()

    def _digests(self, name: str) -> list[str]:
        """The blobs that hold the record's texts. Locators cost no request, so they come first."""
        return self._digests_from_locators(name) or self._digests_from_tag(name)

    def _digests_from_tag(self, name: str) -> list[str]:
        try:
            image = self.repository.get(name)
        except Blocked:
            # Only Harbor blocks a tag, and its tag list is always up to date. A new list shows any new locator.
            exists = name in self.repository.tags(again=True)
            digests = self._digests_from_locators(name)
            if exists and not digests:
                raise
            return digests
        return [image.config_digest] if image else []

    def _digests_from_locators(self, name: str) -> list[str]:
        tags = self.repository.tags()
        indexed_tags, index = self._locator_index
        if indexed_tags is not tags:
            index = _index_locators(tags)
            self._locator_index = (tags, index)
        return index.get(_locator_stem(name), [])

    def _texts_in(self, digests: Iterable[str]) -> list[str]:
        texts = [self._text_in(digest) for digest in digests]
        return [text for text in texts if text]

    def _text_in(self, digest: str) -> str | None:
        image = Image.of_config(self.repository.small_blob(digest))
        if not image:
            return None
        labels: dict[str, str] = image.config.get("Labels", {})
        return labels.get(_LABEL)

    def upload(self, text: str) -> RemoteImage:
        """Uploads the blobs of a record, and returns its manifest, which has no tag yet."""
        empty_layer = hashlib.sha256(tarstream.END).hexdigest()
        image = Image(platform="linux/amd64", layers=[empty_layer], config={"Labels": {_LABEL: text}})
        blobs = {
            # Quay refuses a configuration with no history.
            image.id: Blob.of(image.oci_config(["envbuild record"])),
            empty_layer: Blob.of(gzip.compress(tarstream.END, mtime=0), "gzip"),
        }
        for blob in blobs.values():
            self.repository.upload(blob)
        descriptors = {part: blob.descriptor for part, blob in blobs.items()}
        return RemoteImage(manifest_of(image, descriptors, DOCKER_MANIFEST), DOCKER_MANIFEST)

    def write(self, name: str, record: RemoteImage) -> None:
        """Tags the record. The locator comes first, so that a name which exists can be read under any policy."""
        self.add_locator(name, record)
        self.add_name(name, record)

    def add_name(self, name: str, record: RemoteImage) -> None:
        self.repository.put_permanent(name, record)
        self._seen.add(name)

    def add_locator(self, name: str, record: RemoteImage) -> None:
        sha256 = record.config_digest.removeprefix("sha256:")
        self.repository.put_permanent(f"{_locator_stem(name)}-{sha256}", record)
