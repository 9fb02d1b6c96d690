"""One repository in a registry: tags, manifests, and small records stored as ordinary images."""

import gzip
import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from envbuild import tarstream
from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model.image import Image
from envbuild.model.names import ImageName
from envbuild.places.blobs import DOCKER_MANIFEST, OCI_MANIFEST, Blob, Descriptor, descriptors_in, manifest_of
from envbuild.places.registry_http import RegistryHttp
from envbuild.tasks import Locks, Once, stop_if_interrupted

_INDEX_TYPES = ("application/vnd.docker.distribution.manifest.list.v2+json", "application/vnd.oci.image.index.v1+json")
_ACCEPT = ", ".join((DOCKER_MANIFEST, OCI_MANIFEST, *_INDEX_TYPES))
_RECORD_LABEL = "envbuild.record"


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


class Repository:
    def __init__(self, name: ImageName) -> None:
        if not name.registry:
            hint = f"Begin it with the registry's host: registry.example.com/{name.path}."
            raise BadInput("no-registry-host", f"{name.repository} names no registry.", hint)
        self.name = ImageName(name.registry, name.path)
        self._http = RegistryHttp(name.registry, name.path)
        # A push of many cells asks about each blob once.
        self._has_blob: dict[str, bool] = {}
        self._configs: dict[str, bytes] = {}
        self._locks = Locks()
        self._once = Once()

    def tags(self) -> list[str]:
        tags: list[str] = []
        page: str | None = "tags/list"
        while page and (response := self._http.request("GET", page)):
            tags += response.json().get("tags") or []
            page = response.links.get("next", {}).get("url")
        return tags

    def get(self, reference: str) -> RemoteImage | None:
        response = self._http.request("GET", f"manifests/{reference}", {"Accept": _ACCEPT})
        return RemoteImage(response.content, response.headers["Content-Type"]) if response else None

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

    def put(self, tag: str, image: RemoteImage) -> None:
        if not self._http.request("PUT", f"manifests/{tag}", {"Content-Type": image.media_type}, image.raw):
            raise Refused("registry-error", f"{self.name} did not take the tag {tag}.", "Create the repository first.")

    def content(self, image: RemoteImage) -> Image | None:
        return Image.of_config(self._config(image))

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

    def known_tags(self) -> list[str]:
        """As first listed by this command, which will do for hints."""
        return self._once.do("tags", self.tags)

    def has_blob(self, digest: str) -> bool:
        with self._locks.of(("ask", digest)):
            if digest not in self._has_blob:
                self._has_blob[digest] = self._http.request("HEAD", f"blobs/{digest}") is not None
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
                self._send(blob)
            self._has_blob[digest] = True

    def _mount(self, digest: str, source: "Repository") -> bool:
        with suppress(Unavailable):
            answer = self._http.request("POST", f"blobs/uploads/?mount={digest}&from={source.name.path}")
            return answer is not None and answer.status_code == HTTPStatus.CREATED
        return False

    def _send(self, blob: Blob) -> None:
        begun = self._http.request("POST", "blobs/uploads/")
        if begun:
            location = begun.headers["Location"]
            target = f"{location}{'&' if '?' in location else '?'}digest={blob.descriptor.digest}"
            if self._http.request("PUT", target, {"Content-Type": "application/octet-stream"}, _Body(blob)):
                return
        raise Refused("registry-error", f"{self.name} did not take a blob.", "Create the repository first.")

    def read_record(self, tag: str) -> str | None:
        remote = self.get(tag)
        image = remote and self.content(remote)
        return image.config.get("Labels", {}).get(_RECORD_LABEL) if image else None

    def write_record(self, tag: str, text: str) -> None:
        """Every registry takes an ordinary image, and keeps a tagged one through its clean-up."""
        empty = hashlib.sha256(tarstream.END).hexdigest()
        image = Image(platform="linux/amd64", layers=[empty], config={"Labels": {_RECORD_LABEL: text}})
        blobs = {
            image.id: Blob.of(image.oci_config(["envbuild record"])),
            empty: Blob.of(gzip.compress(tarstream.END, mtime=0), "gzip"),
        }
        for blob in blobs.values():
            self.upload(blob)
        descriptors = {part: blob.descriptor for part, blob in blobs.items()}
        self.put(tag, RemoteImage(manifest_of(image, descriptors, DOCKER_MANIFEST), DOCKER_MANIFEST))

    def _config(self, image: RemoteImage) -> bytes:
        """Empty if it is gone or damaged."""
        digest = image.data["config"]["digest"]
        if digest not in self._configs:
            response = self._http.request("GET", f"blobs/{digest}")
            if not response or _digest(response.content) != digest:
                return b""
            self._configs[digest] = response.content
        return self._configs[digest]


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
