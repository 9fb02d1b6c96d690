"""The steps of `accept`."""
