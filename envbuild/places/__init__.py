"""The places that hold images (the store, an engine, a registry, an archive), and the one way to copy between them."""

from typing import TYPE_CHECKING

from envbuild.lazy import modules_on_first_use

if TYPE_CHECKING:
    from envbuild.places import compressors as compressors
else:
    __getattr__ = modules_on_first_use(__name__)
