"""Channels and their releases, the records and signatures in a registry, and the images that a rollback needs."""
