"""Turns a locked cell into an image, layer by layer, and into a Dockerfile that builds the same environment."""
