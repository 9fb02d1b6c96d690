"""One repository in a registry: its tags, manifests and blobs."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model.image import Image
from envbuild.model.names import ImageName
from envbuild.places.blobs import DOCKER_MANIFEST, OCI_MANIFEST, Blob, Descriptor, descriptors_in
from envbuild.places.registry_errors import Blocked
from envbuild.places.registry_http import RegistryHttp
from envbuild.progress import Progress
from envbuild.tasks import Locks, Once, stop_if_interrupted

# How many small requests a command sends to one registry at the same time.
READS_AT_ONCE = 8

_INDEX_TYPES = ("application/vnd.docker.distribution.manifest.list.v2+json", "application/vnd.oci.image.index.v1+json")
_ACCEPT = ", ".join((DOCKER_MANIFEST, OCI_MANIFEST, *_INDEX_TYPES))


def _digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@dataclass(frozen=True)
class RemoteImage:
    """A registry's manifest, byte for byte."""

    raw: bytes
    media_type: str

    @property
    def digest(self) -> str:
        return _digest(self.raw)

    @property
    def data(self) -> dict[str, Any]:
        return dict(json.loads(self.raw))

    @property
    def config_digest(self) -> str:
        return str(self.data["config"]["digest"])


class Repository:
    def __init__(self, name: ImageName, progress: Progress) -> None:
        if not name.registry:
            hint = f"Begin it with the registry's host: registry.example.com/{name.path}."
            raise BadInput("no-registry-host", f"{name.repository} names no registry.", hint)
        self.name = ImageName(name.registry, name.path)
        self._http = RegistryHttp(name.registry, name.path, progress)
        # A push of many cells asks about each blob once.
        self._has_blob: dict[str, bool] = {}
        self._small_blobs: dict[str, bytes] = {}
        self._listed: frozenset[str] | None = None
        self._locks = Locks()
        self._once = Once()

    def close(self) -> None:
        """Closes the connections to the registry. Calling it again does nothing."""
        self._http.close()

    def for_writing(self) -> "Repository":
        """Asks for the right to push from the first request on, as `docker push` does."""
        self._http.will_write = True
        return self

    def be_brief(self) -> None:
        """For a command that can do without the answer: one short try of each request."""
        self._http.is_brief = True

    def tags(self, *, again: bool = False) -> frozenset[str]:
        """A command lists them once. Quay's list is up to two minutes old, so a tag that is not in it may exist."""
        with self._locks.of("tags"):
            if self._listed is None or again:
                self._listed = frozenset(self._list_tags())
            return self._listed

    def _list_tags(self) -> Iterator[str]:
        # A repository that is yet to be has no list.
        response = self._http.read_json("tags/list", "tags")
        while response:
            yield from response.json()["tags"] or []
            page = response.links.get("next", {}).get("url")
            response = self._http.read_json(page, "tags") if page else None
            if page and not response:
                raise Unavailable("registry-error", f"The tag list of {self.name} breaks off.", "Try again.")

    def get(self, reference: str) -> RemoteImage | None:
        response = self._http.read_json(f"manifests/{reference}", "schemaVersion", {"Accept": _ACCEPT})
        return RemoteImage(response.content, response.headers["Content-Type"]) if response else None

    def has_tag(self, tag: str) -> bool:
        try:
            return self.get(tag) is not None
        except Blocked:
            # Harbor's list is always up to date.
            return tag in self.tags() or tag in self.tags(again=True)

    def for_platform(self, reference: str, platform: str | None) -> RemoteImage | None:
        """Follows an index to the platform's own manifest; None if that is gone."""
        image = self.get(reference)
        if not image or "manifests" not in image.data:
            return image
        for child in image.data["manifests"]:
            runs_on = "{os}/{architecture}".format(**child.get("platform", {"os": "", "architecture": ""}))
            if runs_on == platform or (platform is None and runs_on.startswith("linux/")):
                return self.get(child["digest"])
        return None

    def put(self, tag: str, image: RemoteImage, before_each_try: Callable[[], None] = lambda: None) -> None:
        def attempt() -> None:
            before_each_try()
            self._http.write_once("PUT", f"manifests/{tag}", image.media_type, image.raw)

        self._http.retrying(attempt)

    def put_permanent(self, tag: str, image: RemoteImage) -> None:
        """For a tag that may be immutable, and that a try whose answer was lost may have written already."""
        try:
            self.put(tag, image)
        except Blocked:
            if not self.has_tag(tag):
                raise

    def delete(self, digest: str) -> None:
        """With every tag that names it. Many registries refuse this, or allow it to few."""
        self._http.write_once("DELETE", f"manifests/{digest}")

    def content(self, image: RemoteImage) -> Image | None:
        return Image.of_config(self.small_blob(image.config_digest))

    def image_at(self, reference: str) -> Image | None:
        """What a tag or a digest names, where the platform is not known."""
        remote = self.for_platform(reference, None)
        return self.content(remote) if remote else None

    def layers_of(self, reference: str, platform: str) -> dict[str, Descriptor]:
        """By uncompressed digest. It is only a hint, so an image that cannot be read has none."""

        def look() -> dict[str, Descriptor]:
            with suppress(Unavailable, KeyError):
                remote = self.for_platform(reference, platform)
                image = remote and self.content(remote)
                if remote and image:
                    return descriptors_in(remote.data, image)
            return {}

        return self._once.do((reference, platform), look)

    def has_blob(self, digest: str) -> bool:
        with self._locks.of(("ask", digest)):
            if digest not in self._has_blob:
                self._has_blob[digest] = self._http.read("HEAD", f"blobs/{digest}") is not None
            return self._has_blob[digest]

    def missing_blobs(self, image: RemoteImage) -> list[str]:
        blobs = dict.fromkeys(blob["digest"] for blob in (image.data["config"], *image.data["layers"]))
        return [digest for digest in blobs if not self.has_blob(digest)]

    def blob(self, descriptor: Descriptor) -> Blob:
        return Blob(descriptor, lambda: self._http.download(f"blobs/{descriptor.digest}", descriptor.size))

    def upload(self, blob: Blob, mount_from: "Repository | None" = None) -> None:
        """Unless it is here already. A registry links a blob from another of its repositories, with no transfer."""
        digest = blob.descriptor.digest
        with self._locks.of(("send", digest)):
            if self.has_blob(digest):
                return
            if not (mount_from and self._mount(digest, mount_from)):
                self._http.retrying(lambda: self._send(blob))
            self._has_blob[digest] = True

    def _mount(self, digest: str, source: "Repository") -> bool:
        path = f"blobs/uploads/?mount={digest}&from={source.name.path}"
        with suppress(Refused, Unavailable):
            return self._http.retrying(lambda: self._http.write_once("POST", path)).status_code == HTTPStatus.CREATED
        return False

    def _send(self, blob: Blob) -> None:
        """An upload's address serves once, so another try begins with a new one."""
        descriptor = blob.descriptor
        location = self._http.write_once("POST", "blobs/uploads/").headers["Location"]
        target = f"{location}{'&' if '?' in location else '?'}digest={descriptor.digest}"
        self._http.write_once("PUT", target, "application/octet-stream", _Body(blob), descriptor.size)

    def small_blob(self, digest: str) -> bytes:
        """Empty if it is gone or damaged."""
        if digest not in self._small_blobs:
            response = self._http.read("GET", f"blobs/{digest}")
            if not response or _digest(response.content) != digest:
                return b""
            self._small_blobs[digest] = response.content
        return self._small_blobs[digest]


@dataclass(frozen=True)
class _Body:
    """With a length, requests streams it whole and not in chunks; and it can be sent again after a login."""

    blob: Blob

    def __len__(self) -> int:
        return self.blob.descriptor.size

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self.blob.open():
            stop_if_interrupted()
            yield chunk
