"""One repository in a registry: tags, manifests, and small records stored as ordinary images."""

import gzip
import hashlib
import json
from dataclasses import dataclass
from typing import Any

from envbuild import tarstream
from envbuild.errors import BadInput, Refused
from envbuild.model.manifest import Content
from envbuild.model.names import ImageName
from envbuild.places.registry_http import RegistryHttp

_DOCKER = "application/vnd.docker."
_IMAGE_TYPE = f"{_DOCKER}distribution.manifest.v2+json"
_ACCEPT = ", ".join(
    (
        _IMAGE_TYPE,
        f"{_DOCKER}distribution.manifest.list.v2+json",
        "application/vnd.oci.image.manifest.v1+json",
        "application/vnd.oci.image.index.v1+json",
    )
)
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

    def content(self, image: RemoteImage) -> Content | None:
        config = self._config(image)
        return Content.of_config(config) if config else None

    def missing_blobs(self, image: RemoteImage) -> list[str]:
        blobs = dict.fromkeys(blob["digest"] for blob in (image.data["config"], *image.data["layers"]))
        return [digest for digest in blobs if not self._http.request("HEAD", f"blobs/{digest}")]

    def read_record(self, tag: str) -> str | None:
        image = self.get(tag)
        config = image and self._config(image)
        return (config.get("config", {}).get("Labels") or {}).get(_RECORD_LABEL) if config else None

    def write_record(self, tag: str, text: str) -> None:
        """Every registry takes an ordinary image, and keeps a tagged one through its clean-up."""
        config = {
            "architecture": "amd64",
            "os": "linux",
            "config": {"Labels": {_RECORD_LABEL: text}},
            "rootfs": {"type": "layers", "diff_ids": [_digest(tarstream.END)]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": _IMAGE_TYPE,
            "config": self._upload(json.dumps(config).encode(), "container.image.v1+json"),
            "layers": [self._upload(gzip.compress(tarstream.END, mtime=0), "image.rootfs.diff.tar.gzip")],
        }
        self.put(tag, RemoteImage(json.dumps(manifest).encode(), _IMAGE_TYPE))

    def _config(self, image: RemoteImage) -> dict[str, Any] | None:
        digest = image.data["config"]["digest"]
        response = self._http.request("GET", f"blobs/{digest}")
        return dict(response.json()) if response and _digest(response.content) == digest else None

    def _upload(self, data: bytes, kind: str) -> dict[str, object]:
        digest = _digest(data)
        if not self._http.request("HEAD", f"blobs/{digest}") and (
            begun := self._http.request("POST", "blobs/uploads/")
        ):
            location = begun.headers["Location"]
            target = f"{location}{'&' if '?' in location else '?'}digest={digest}"
            self._http.request("PUT", target, {"Content-Type": "application/octet-stream"}, data)
        return {"mediaType": _DOCKER + kind, "size": len(data), "digest": digest}
