"""Finds sources and their credentials, and downloads files from them into the store."""
