"""Pinned, proven accelerator environments with whole-environment rollback."""

from envbuild.version import __version__

__all__ = ["__version__"]
