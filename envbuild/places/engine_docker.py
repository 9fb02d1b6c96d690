"""A tag on a Docker engine as a place."""

from collections.abc import Mapping

from envbuild.engine.docker import DockerEngine
from envbuild.model.image import Image
from envbuild.places.blobs import Blob, Descriptor, decompressed
from envbuild.places.engine import EnginePlace
from envbuild.places.oci_layout import Layout


class DockerPlace(EnginePlace[DockerEngine]):
    def _held_layers(self, image: Image) -> dict[str, Descriptor]:
        if not self.images.engine.has_containerd_store:
            return super()._held_layers(image)

        closest, depth = self._closest(image)
        images = self.images.all()
        descriptors: dict[str, Descriptor] = {}
        for image_id, other in images.items():
            if not set(other.layers).isdisjoint(image.layers[depth:]):
                known = self.images.known_descriptors(image_id)
                descriptors |= {part: one for part, one in known.items() if one == self.images.spool.descriptor(part)}
        if depth:
            known = self.images.descriptors(closest, images[closest])
            descriptors |= {layer: known[layer] for layer in image.layers[:depth] if layer in known}
        return {layer: descriptors[layer] for layer in image.layers if layer in descriptors}

    def _name(self, image_id: str) -> None:
        if self.images.engine.has_containerd_store:
            # That store keeps an image whose layers it could not unpack.
            self.images.engine.require_unpacked(image_id)
        super()._name(image_id)

    def _send(self, image: Image, held: Mapping[str, Descriptor], blobs: Mapping[str, Blob]) -> str:
        engine, layout, descriptors = self.images.engine, Layout(), dict(held)
        for part, blob in blobs.items():
            sent = self._as_sent(part, blob)
            layout.add(sent)
            descriptors[part] = sent.descriptor
        layout.list_image(image, descriptors)
        image_id = engine.load(layout.tar())
        if engine.has_containerd_store:
            self.images.remember_descriptors(image_id, descriptors)
        return image_id

    def _as_sent(self, part: str, blob: Blob) -> Blob:
        engine = self.images.engine
        if engine.has_containerd_store or blob.descriptor.compression == "none":
            return blob
        # Docker 20.10 reads no zstd.
        blob = self.images.spool.gzipped(part, blob)
        if not (engine.is_local and blob.unpacked_size):
            return blob
        # The classic store keeps no compressed layer, and inflates several times slower than this side does.
        return Blob(Descriptor(part, blob.unpacked_size, "none"), lambda: decompressed(blob.open(), "gzip"))
