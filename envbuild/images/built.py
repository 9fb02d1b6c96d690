"""What building a cell gives."""

from dataclasses import dataclass

from envbuild.model.image import Image
from envbuild.model.manifest import Inventory


@dataclass(frozen=True)
class Built:
    image: Image
    inventory: Inventory
    size: int | None
    # Set if BuildKit has left it on the engine.
    docker_id: str | None = None
