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
    """An image's manifest or index, byte for byte as the registry holds it."""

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
    """A client for one command. It caches the tag list and what it learns about blobs, and threads may share it."""

    def __init__(self, name: ImageName, progress: Progress) -> None:
        if not name.registry:
            hint = f"Begin it with the registry's host: registry.example.com/{name.path}."
            raise BadInput("no-registry-host", f"{name.repository} names no registry.", hint)
        self.name = ImageName(name.registry, name.path)
        self._http = RegistryHttp(name.registry, name.path, progress)
        # A push of many cells asks about each blob once.
        self._has_blob: dict[str, bool] = {}
        self._small_blobs: dict[str, bytes] = {}
        self._tags: frozenset[str] | None = None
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
        """Gives each later request one try and a short timeout, for a command that can do without the answer."""
        self._http.is_brief = True

    def tags(self, *, again: bool = False) -> frozenset[str]:
        """The tag list, which is fetched only once unless `again` is set.

        Quay's list is up to two minutes old, so a tag that is not in the list may still exist.
        """
        with self._locks.of("tags"):
            if self._tags is None or again:
                self._tags = frozenset(self._list_tags())
            return self._tags

    def _list_tags(self) -> Iterator[str]:
        response = self._http.read_json("tags/list", "tags")
        if not response:
            # The repository does not exist yet.
            return
        while True:
            yield from response.json()["tags"] or []
            next_page = response.links.get("next", {}).get("url")
            if not next_page:
                return
            response = self._http.read_json(next_page, "tags")
            if not response:
                message = f"A page of the tag list of {self.name} is missing."
                raise Unavailable("registry-error", message, "Try again.")

    def get(self, reference: str) -> RemoteImage | None:
        """The manifest or index under a tag or a digest, or None if there is none."""
        response = self._http.read_json(f"manifests/{reference}", "schemaVersion", {"Accept": _ACCEPT})
        if not response:
            return None
        return RemoteImage(response.content, response.headers["Content-Type"])

    def has_tag(self, tag: str) -> bool:
        try:
            return self.get(tag) is not None
        except Blocked:
            # Only Harbor blocks a tag, and its tag list is always up to date.
            return tag in self.tags() or tag in self.tags(again=True)

    def for_platform(self, reference: str, platform: str | None) -> RemoteImage | None:
        """Like `get`, but follows an index to the platform's manifest. With no platform, any Linux image will do."""
        image = self.get(reference)
        if not image or "manifests" not in image.data:
            return image
        for entry in image.data["manifests"]:
            if _is_for_platform(entry, platform):
                return self.get(entry["digest"])
        return None

    def put(self, tag: str, image: RemoteImage, before_each_try: Callable[[], None] = lambda: None) -> None:
        """Points the tag at the image. `before_each_try` may raise an error to stop the write."""

        def attempt() -> None:
            before_each_try()
            self._http.write_once("PUT", f"manifests/{tag}", content_type=image.media_type, data=image.raw)

        self._http.retrying(attempt)

    def put_permanent(self, tag: str, image: RemoteImage) -> None:
        """Writes a tag that never moves, and that the registry may have made immutable."""
        try:
            self.put(tag, image)
        except Blocked:
            # An earlier try may have written the tag, although its response was lost.
            if not self.has_tag(tag):
                raise

    def delete(self, digest: str) -> None:
        """Deletes a manifest with all of its tags. Many registries refuse this, or allow it only to a few users."""
        self._http.write_once("DELETE", f"manifests/{digest}")

    def content(self, image: RemoteImage) -> Image | None:
        """The image that the manifest's configuration describes, or None if that cannot be read."""
        return Image.of_config(self.small_blob(image.config_digest))

    def image_at(self, reference: str) -> Image | None:
        """The image under a tag or a digest, for a caller that does not know the platform."""
        remote = self.for_platform(reference, None)
        return self.content(remote) if remote else None

    def layers_of(self, reference: str, platform: str) -> dict[str, Descriptor]:
        """The descriptor of each part of an image. This only saves uploads, so an unreadable image gives none."""
        return self._once.do((reference, platform), lambda: self._read_layers(reference, platform))

    def _read_layers(self, reference: str, platform: str) -> dict[str, Descriptor]:
        with suppress(Unavailable, KeyError):
            remote = self.for_platform(reference, platform)
            if not remote:
                return {}
            if image := self.content(remote):
                return descriptors_in(remote.data, image)
        return {}

    def has_blob(self, digest: str) -> bool:
        with self._locks.of(("ask", digest)):
            if digest not in self._has_blob:
                self._has_blob[digest] = self._http.read("HEAD", f"blobs/{digest}") is not None
            return self._has_blob[digest]

    def missing_blobs(self, image: RemoteImage) -> list[str]:
        """The digests that the manifest lists and the repository lacks."""
        digests = [image.config_digest] + [layer["digest"] for layer in image.data["layers"]]
        return [digest for digest in dict.fromkeys(digests) if not self.has_blob(digest)]

    def blob(self, descriptor: Descriptor) -> Blob:
        return Blob(descriptor, lambda: self._http.download(f"blobs/{descriptor.digest}", descriptor.size))

    def upload(self, blob: Blob, mount_from: "Repository | None" = None) -> None:
        """Uploads a blob that is not here yet. If `mount_from` has the blob, the registry may link it instead."""
        digest = blob.descriptor.digest
        with self._locks.of(("send", digest)):
            if self.has_blob(digest):
                return
            is_mounted = mount_from is not None and self._mount(digest, mount_from)
            if not is_mounted:
                self._http.retrying(lambda: self._send(blob))
            self._has_blob[digest] = True

    def _mount(self, digest: str, source: "Repository") -> bool:
        path = f"blobs/uploads/?mount={digest}&from={source.name.path}"
        try:
            response = self._http.retrying(lambda: self._http.write_once("POST", path))
        except (Refused, Unavailable):
            return False
        return response.status_code == HTTPStatus.CREATED

    def _send(self, blob: Blob) -> None:
        """An upload's URL can be used only once, so each try asks for a new URL."""
        descriptor = blob.descriptor
        location = self._http.write_once("POST", "blobs/uploads/").headers["Location"]
        separator = "&" if "?" in location else "?"
        url = f"{location}{separator}digest={descriptor.digest}"
        self._http.write_once(
            "PUT", url, content_type="application/octet-stream", data=_Body(blob), size=descriptor.size
        )

    def small_blob(self, digest: str) -> bytes:
        """The whole blob, in memory. The result is empty if the blob is gone or damaged."""
        if digest not in self._small_blobs:
            response = self._http.read("GET", f"blobs/{digest}")
            if not response or _digest(response.content) != digest:
                return b""
            self._small_blobs[digest] = response.content
        return self._small_blobs[digest]


def _is_for_platform(index_entry: dict[str, Any], platform: str | None) -> bool:
    if "platform" not in index_entry:
        return False
    system: str = index_entry["platform"]["os"]
    architecture = index_entry["platform"]["architecture"]
    if platform is None:
        return system == "linux"
    return f"{system}/{architecture}" == platform


@dataclass(frozen=True)
class _Body:
    """The body of an upload.

    Unlike a generator, it has a length, so requests avoids chunked encoding. It can also be sent again after a login.
    """

    blob: Blob

    def __len__(self) -> int:
        return self.blob.descriptor.size

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self.blob.open():
            stop_if_interrupted()
            yield chunk
