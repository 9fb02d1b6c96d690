"""The version of envbuild."""

__version__ = "0.2.0"
