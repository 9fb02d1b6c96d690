"""Runners run a command in an image, with cards and files, and return its output."""

from typing import TYPE_CHECKING

from envbuild.lazy import modules_on_first_use

if TYPE_CHECKING:
    from envbuild.runners import cdi as cdi
else:
    __getattr__ = modules_on_first_use(__name__)
