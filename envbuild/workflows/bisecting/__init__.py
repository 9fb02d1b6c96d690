"""The steps of `bisect`."""
