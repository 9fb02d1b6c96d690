"""Reads projects in git repositories, with the host's own git."""
