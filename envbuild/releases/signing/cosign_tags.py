"""The tags `sha256-DIGEST.sig` and `.att`, where cosign and admission controllers look for an image's signatures."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from envbuild.model.image import Image
from envbuild.model.signature import Signature
from envbuild.places.blobs import OCI_MANIFEST, Blob
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import RemoteImage, Repository

_CONFIG_TYPE = "application/vnd.oci.image.config.v1+json"
_TRIES = 3
Layer = dict[str, Any]


class CosignTag:
    def __init__(self, repository: Repository, digest: str, *, attestations: bool) -> None:
        self._repository = repository
        self.name = f"{digest.replace(':', '-')}.{'att' if attestations else 'sig'}"

    def _layers(self) -> list[Layer]:
        image = self._repository.get(self.name)
        return list(image.data.get("layers") or []) if image else []

    def read(self) -> list[Signature]:
        """Also those that other tools have made."""
        signatures = []
        for layer in self._layers():
            with suppress(ValueError):
                content = self._repository.small_blob(layer["digest"]).decode()
                annotations = layer.get("annotations") or {}
                signatures.append(Signature(media_type=layer["mediaType"], content=content, annotations=annotations))
        return [signature for signature in signatures if signature.content]

    def lacking(self, signatures: Sequence[Signature]) -> list[Signature]:
        return _not_among(self._layers(), signatures)

    def extend(self, signatures: Sequence[Signature]) -> None:
        """What is there stays. Another writer may extend it at this moment, so it is read back."""
        layers = self._layers()
        for _ in range(_TRIES):
            lacking = _not_among(layers, signatures)
            if not lacking:
                return
            for signature in lacking:
                self._repository.upload(_blob(signature))
            self._write([*layers, *map(_layer, lacking)])
            try:
                layers = self._layers()
            except Blocked:
                return

    def _write(self, layers: Sequence[Layer]) -> None:
        image = Image(platform="linux/amd64", layers=[one["digest"].rpartition(":")[2] for one in layers], config={})
        config = Blob.of(image.oci_config(["a signature"] * len(layers)))
        self._repository.upload(config)
        manifest = {
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": config.descriptor.as_json(_CONFIG_TYPE),
            "layers": layers,
        }
        self._repository.put(self.name, RemoteImage(json.dumps(manifest).encode(), OCI_MANIFEST))


def _blob(signature: Signature) -> Blob:
    return Blob.of(signature.content.encode())


def _layer(signature: Signature) -> Layer:
    return _blob(signature).descriptor.as_json(signature.media_type) | {"annotations": signature.annotations}


def _not_among(layers: Sequence[Layer], signatures: Sequence[Signature]) -> list[Signature]:
    distinct = {signature.id: signature for signature in signatures}
    return [signature for signature in distinct.values() if _layer(signature) not in layers]
