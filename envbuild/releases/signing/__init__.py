"""Signatures: the cosign program, where they are kept, and what they prove."""
