"""Signatures: making and verifying them with cosign, and keeping them in a registry."""
