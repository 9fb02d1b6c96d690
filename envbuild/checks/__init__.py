"""Defines the checks of an image, runs them in containers, and judges their results."""
