"""The steps of `gc`."""
