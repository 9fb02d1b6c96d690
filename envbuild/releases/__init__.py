"""Channels, their records in a registry, and the copies that a rollback needs."""
