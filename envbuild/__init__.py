"""Pinned, proven accelerator environments with whole-environment rollback."""

__version__ = "0.1.0"
