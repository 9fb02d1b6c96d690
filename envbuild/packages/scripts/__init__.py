"""Runs inside the container, on the image's Python (3.8 and later), with nothing of envbuild installed."""
