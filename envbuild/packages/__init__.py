"""Resolves a cell's Python packages to exact files, and keeps those files in the store."""

from typing import TYPE_CHECKING

from envbuild.lazy import modules_on_first_use

if TYPE_CHECKING:
    from envbuild.packages import wheels as wheels
else:
    __getattr__ = modules_on_first_use(__name__)
