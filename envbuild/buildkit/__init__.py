"""Dockerfile text, build contexts, and builds with BuildKit."""
