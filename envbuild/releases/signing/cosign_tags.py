"""The tags `sha256-DIGEST.sig` and `.att`, where cosign and admission controllers look for an image's signatures."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from envbuild.model.image import Image
from envbuild.model.signature import Signature
from envbuild.places.blobs import OCI_CONFIG, OCI_MANIFEST, Blob
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import RemoteImage, Repository

_TRIES = 3
# An entry of a manifest's `layers`. Under these tags, each layer is one signature.
Layer = dict[str, Any]


class CosignTag:
    def __init__(self, repository: Repository, digest: str, *, attestations: bool) -> None:
        self._repository = repository
        suffix = ".att" if attestations else ".sig"
        self.name = digest.replace(":", "-") + suffix

    def _layers(self) -> list[Layer]:
        image = self._repository.get(self.name)
        if not image:
            return []
        return list(image.data.get("layers") or [])

    def read(self) -> list[Signature]:
        """The readable signatures under the tag, including those that other tools have made."""
        signatures = []
        for layer in self._layers():
            with suppress(ValueError):
                content = self._repository.small_blob(layer["digest"]).decode()
                annotations = layer.get("annotations") or {}
                signatures.append(Signature(media_type=layer["mediaType"], content=content, annotations=annotations))
        return [signature for signature in signatures if signature.content]

    def lacking(self, signatures: Sequence[Signature]) -> list[Signature]:
        """Those of the signatures that are not under the tag."""
        return _not_among(self._layers(), signatures)

    def extend(self, signatures: Sequence[Signature]) -> None:
        """Adds signatures to those under the tag. Another writer may replace the tag meanwhile, so it is read back."""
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
                # The write has succeeded, and a policy forbids reading it back.
                return

    def _write(self, layers: Sequence[Layer]) -> None:
        hashes = [layer["digest"].rpartition(":")[2] for layer in layers]
        image = Image(platform="linux/amd64", layers=hashes, config={})
        config = Blob.of(image.oci_config(["a signature"] * len(layers)))
        self._repository.upload(config)
        manifest = {
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": config.descriptor.as_json(OCI_CONFIG),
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
