"""The steps of `capture`."""
