"""The result of building a cell."""

from dataclasses import dataclass

from envbuild.model.image import Image
from envbuild.model.manifest import Inventory


@dataclass(frozen=True)
class Built:
    image: Image
    inventory: Inventory
    size: int | None
    # This is set if BuildKit built the image and left it on the engine.
    docker_id: str | None = None
