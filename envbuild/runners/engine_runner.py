"""The part of a runner that is the same for Docker and Podman."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from envbuild.engine.client import Engine
from envbuild.places.engine_images import EngineImages
from envbuild.places.place import Place
from envbuild.runners.runner import ImageSource

EngineType = TypeVar("EngineType", bound=Engine)


class BaseEngineRunner(ABC, Generic[EngineType]):
    def __init__(self, images: EngineImages[EngineType]) -> None:
        self.images = images
        self.engine = images.engine

    @property
    def name(self) -> str:
        return self.engine.name

    @property
    def endpoint(self) -> str:
        return self.engine.endpoint

    @property
    def listed_address(self) -> str:
        return self.engine.endpoint

    @property
    def platform(self) -> str:
        return self.engine.platform

    @property
    def is_local(self) -> bool:
        return self.engine.is_local

    @property
    def plain_runtime(self) -> str | None:
        return self.engine.plain_runtime

    @abstractmethod
    def place(self, image: str) -> Place: ...

    def obtain(self, image: ImageSource) -> str:
        image.copy_to(self.place(image.name))
        return image.name

    def discard(self, name: str, image_id: str) -> bool:
        if self.engine.untag(name):
            return True
        # Either a container still needs the tag, or there was no such tag.
        return self.engine.inspect(name) is None

    def remove_orphans(self) -> None:
        self.engine.remove_orphans()

    def _content_id(self, engine_image_id: str) -> str | None:
        """envbuild's id for an image of the engine, or None if the engine has removed the image."""
        image = self.engine.inspect(engine_image_id)
        return image.content.id if image else None
