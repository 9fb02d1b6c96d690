"""The steps of `export`."""
