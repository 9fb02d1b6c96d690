"""A tag on a Docker engine as a place."""

from collections.abc import Collection, Mapping

from envbuild.engine.docker import DockerEngine
from envbuild.model.image import Image
from envbuild.places.blobs import Blob, Descriptor, decompressed
from envbuild.places.engine import EnginePlace
from envbuild.places.oci_layout import Layout


class DockerPlace(EnginePlace[DockerEngine]):
    def _present_layers(self, image: Image) -> dict[str, Descriptor]:
        if not self.images.engine.has_containerd_store:
            return super()._present_layers(image)

        # The containerd store knows a layer by its compressed digest, whatever is below it.
        closest = self._closest(image)
        shared_layers = image.layers[: closest.depth]
        descriptors = self._sent_from_home(image.layers[closest.depth :])
        if shared_layers:
            of_closest = self.images.descriptors(closest.engine_id, self.images.all()[closest.engine_id])
            descriptors |= {layer: of_closest[layer] for layer in shared_layers if layer in of_closest}
        return {layer: descriptors[layer] for layer in image.layers if layer in descriptors}

    def _sent_from_home(self, layers: Collection[str]) -> dict[str, Descriptor]:
        """Of the engine's images that have any of these layers: the parts that are byte for byte as in the home."""
        descriptors = {}
        for engine_id, other in self.images.all().items():
            if set(other.layers).isdisjoint(layers):
                continue
            for part, descriptor in self.images.cached_descriptors(engine_id).items():
                if descriptor == self.images.home.descriptor(part):
                    descriptors[part] = descriptor
        return descriptors

    def _add_tag(self, engine_id: str) -> None:
        if self.images.engine.has_containerd_store:
            # That store keeps an image even if it could not unpack the layers.
            self.images.engine.require_unpacked(engine_id)
        super()._add_tag(engine_id)

    def _send(self, image: Image, present: Mapping[str, Descriptor], blobs: Mapping[str, Blob]) -> str:
        layout = Layout()
        descriptors = dict(present)
        for part, blob in blobs.items():
            to_send = self._in_best_compression(part, blob)
            layout.add(to_send)
            descriptors[part] = to_send.descriptor
        layout.list_image(image, descriptors)

        engine_id = self.images.engine.load(layout.tar())
        if self.images.engine.has_containerd_store:
            self.images.cache_descriptors(engine_id, descriptors)
        return engine_id

    def _in_best_compression(self, part: str, blob: Blob) -> Blob:
        engine = self.images.engine
        if engine.has_containerd_store or blob.descriptor.compression == "none":
            return blob
        # Docker 20.10 cannot read zstd.
        gzipped = self.images.home.gzipped(part, blob)
        if engine.is_local and gzipped.unpacked_size:
            # The classic store keeps no compressed layer, and decompresses several times slower than envbuild does.
            descriptor = Descriptor(part, gzipped.unpacked_size, "none")
            return Blob(descriptor, lambda: decompressed(gzipped.open(), "gzip"))
        return gzipped
