"""Writes Dockerfiles and their build contexts, and builds them with Docker or Podman."""

from typing import TYPE_CHECKING

from envbuild.lazy import modules_on_first_use

if TYPE_CHECKING:
    from envbuild.buildkit import template_loader as template_loader
else:
    __getattr__ = modules_on_first_use(__name__)
