"""Runs a command in an image, with cards and files, and gives back its output."""
