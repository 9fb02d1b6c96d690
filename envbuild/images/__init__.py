"""Turns a locked cell into an image, layer by layer, and into a Dockerfile that builds the same environment."""

from typing import TYPE_CHECKING

from envbuild.lazy import modules_on_first_use

# These are slow to import, and a render with nothing to do needs neither.
if TYPE_CHECKING:
    from envbuild.images import builder as builder
    from envbuild.images import environment as environment
else:
    __getattr__ = modules_on_first_use(__name__)
